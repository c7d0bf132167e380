gpuaccept_test(reporting_test
  SOURCES criteria_test.cpp run_rules_test.cpp speed_rules_test.cpp store_test.cpp telemetry_rules_test.cpp
          text_test.cpp
  LIBRARIES gpuaccept_acceptance gpuaccept_diagnosis gpuaccept_render gpuaccept_store)

add_executable(example_run ../support/example_run.cpp)
target_link_libraries(example_run PRIVATE gpuaccept_offline_commands)

add_subdirectory(diagnosis)
