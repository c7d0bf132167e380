gpuaccept_test(reporting_test
  SOURCES checkpoint_test.cpp criteria_test.cpp retest_test.cpp run_rules_test.cpp
          speed_rules_test.cpp store_test.cpp telemetry_rules_test.cpp
          text_test.cpp wire_test.cpp
  LIBRARIES gpuaccept_verdict gpuaccept_diagnosis gpuaccept_render gpuaccept_store)

gpuaccept_library(simulated_gpus SOURCES ../support/simulated_gpus.cpp PUBLIC gpuaccept_verdict gpuaccept_diagnosis)
gpuaccept_test(probe_rules_test SOURCES probe_rules_test.cpp LIBRARIES gpuaccept_simulated_gpus)
add_executable(gpu_detection_curve ../support/gpu_detection_curve.cpp)
target_link_libraries(gpu_detection_curve PRIVATE gpuaccept_simulated_gpus)

add_executable(example_run ../support/example_run.cpp)
target_link_libraries(example_run PRIVATE gpuaccept_cli)

add_executable(simulated_cluster ../support/simulated_cluster.cpp)
target_link_libraries(simulated_cluster PRIVATE gpuaccept_cli fmt::fmt)

gpuaccept_test(fabric_test SOURCES blame_test.cpp fabric_test.cpp LIBRARIES gpuaccept_verdict gpuaccept_render)
add_executable(fabric_curve EXCLUDE_FROM_ALL ../support/fabric_curve.cpp)
target_link_libraries(fabric_curve PRIVATE gpuaccept_verdict)

add_subdirectory(diagnosis)
