add_executable(example_run ../support/example_run.cpp)
target_link_libraries(example_run PRIVATE gpuaccept_offline_commands)

add_subdirectory(diagnosis)
