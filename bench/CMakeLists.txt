foreach(folder cli commands devices energy fabric plans preflight probes runtime selftest session speed stages telemetry
               training)
  add_subdirectory(${folder})
endforeach()

add_executable(gpuaccept)
target_link_libraries(gpuaccept PRIVATE gpuaccept_program gpuaccept_nccl gpuaccept_cuda_backend)
set_target_properties(gpuaccept PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
