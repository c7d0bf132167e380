gpuaccept_test(reporting_test
  SOURCES checkpoint_test.cpp criteria_test.cpp order_test.cpp retest_test.cpp run_rules_test.cpp
          speed_rules_test.cpp storage_test.cpp store_test.cpp telemetry_rules_test.cpp
          gpu_names_test.cpp text_test.cpp wire_test.cpp
  LIBRARIES gpuaccept_verdict gpuaccept_diagnosis gpuaccept_render gpuaccept_store)

gpuaccept_library(fleet FOLDER ../support/fleet PUBLIC gpuaccept_verdict gpuaccept_diagnosis
  PRIVATE gpuaccept_preflight gpuaccept_store tomlplusplus::tomlplusplus)
target_compile_definitions(gpuaccept_fleet PRIVATE GPUACCEPT_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
gpuaccept_test(platforms_test SOURCES all_to_all_test.cpp host_rules_test.cpp platforms_test.cpp repair_loop_test.cpp
  LIBRARIES gpuaccept_fleet)
gpuaccept_test(judge_test SOURCES evidence_test.cpp peers_test.cpp properties_test.cpp second_fault_test.cpp
  soak_credit_test.cpp terms_test.cpp wrong_steps_test.cpp
  LIBRARIES gpuaccept_fleet gpuaccept_html gpuaccept_render gpuaccept_store)
add_executable(detection_curve EXCLUDE_FROM_ALL ../support/detection_curve.cpp)
target_link_libraries(detection_curve PRIVATE gpuaccept_fleet)
add_executable(fabric_curve EXCLUDE_FROM_ALL ../support/fabric_curve.cpp)
target_link_libraries(fabric_curve PRIVATE gpuaccept_verdict)

gpuaccept_test(probe_rules_test SOURCES probe_rules_test.cpp LIBRARIES gpuaccept_verdict gpuaccept_diagnosis)

add_executable(example_run ../support/example_run.cpp)
target_link_libraries(example_run PRIVATE gpuaccept_cli)

add_executable(simulated_cluster ../support/simulated_cluster.cpp)
target_link_libraries(simulated_cluster PRIVATE gpuaccept_cli gpuaccept_session fmt::fmt)

gpuaccept_test(fabric_test SOURCES blame_test.cpp fabric_test.cpp faulty_ends_test.cpp planted_faults_test.cpp topology_test.cpp
  LIBRARIES gpuaccept_verdict gpuaccept_render)

gpuaccept_test(health_test SOURCES rising_errors_test.cpp step_windows_test.cpp trend_test.cpp LIBRARIES gpuaccept_compare gpuaccept_store gpuaccept_training)
add_executable(trend_curve EXCLUDE_FROM_ALL ../support/trend_curve.cpp)
target_link_libraries(trend_curve PRIVATE gpuaccept_compare)

gpuaccept_test(benchmark_test SOURCES benchmark_test.cpp LIBRARIES gpuaccept_compare gpuaccept_render)

add_subdirectory(diagnosis)
