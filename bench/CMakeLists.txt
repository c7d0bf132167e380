include(cli/offline.cmake)

add_executable(gpuaccept cli/main.cpp)
target_link_libraries(gpuaccept PRIVATE gpuaccept_offline_commands fmt::fmt)
target_compile_definitions(gpuaccept PRIVATE GPUACCEPT_VERSION="${PROJECT_VERSION}")
set_target_properties(gpuaccept PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
