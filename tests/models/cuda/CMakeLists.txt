gpuaccept_test(cuda_kernels_test SOURCES burn_kernels_test.cpp doubles_test.cpp kernels_test.cpp step_test.cpp tuning_test.cpp
  LIBRARIES gpuaccept_cpu_backend gpuaccept_nccl gpuaccept_runtime gpuaccept_sanitized_cuda ARGUMENTS "~[ranks]")
add_test(NAME cuda_step_test COMMAND ${mpirun} 2 $<TARGET_FILE:cuda_kernels_test> --order decl "[ranks]")
set_tests_properties(cuda_step_test PROPERTIES ENVIRONMENT "${test_environment}" TIMEOUT 600 PROCESSORS 2 LABELS fast)

gpuaccept_test(cuda_traffic_test SOURCES traffic_test.cpp LIBRARIES gpuaccept_models gpuaccept_watched_cuda)

# ptxas's counts are in the library that is built already. Without cuobjdump, or the architecture, a test is skipped.
find_program(GPUACCEPT_CUOBJDUMP cuobjdump HINTS ${CUDAToolkit_BIN_DIR})
if(NOT GPUACCEPT_CUOBJDUMP)
  gpuaccept_unpack_wheel(nvidia-cuda-cuobjdump 13.4.92 wheel_dir)
  find_program(GPUACCEPT_CUOBJDUMP cuobjdump HINTS ${wheel_dir}/nvidia/cu13/bin)
endif()
foreach(architecture sm_90 sm_100)
  add_test(NAME cuda_occupancy_${architecture} COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/occupancy.py
    ${GPUACCEPT_CUOBJDUMP} $<TARGET_FILE:gpuaccept_cuda_backend> ${architecture})
  set_tests_properties(cuda_occupancy_${architecture} PROPERTIES SKIP_RETURN_CODE 77 LABELS fast)
endforeach()

# To compile attention, cuDNN wants a driver that loads code. This one has every function that the toolkit's stub has:
# those for loading succeed, and the others fail as the stub's do.
execute_process(COMMAND ${CMAKE_NM} -D --defined-only ${CUDA_cuda_driver_LIBRARY} OUTPUT_VARIABLE symbols
  COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " cu[A-Za-z0-9_]+" functions "${symbols}")
list(FILTER functions EXCLUDE REGEX " (cuLibraryLoadData|cuLibraryGetKernel|cuLibraryUnload|cuGetErrorString)$")
list(JOIN functions "(void) { return 34; }\nint" functions)
file(CONFIGURE OUTPUT refusing_driver.c CONTENT "int${functions}(void) { return 34; }\n")
add_library(loading_driver SHARED ../../support/cuda/loading_driver.cpp ${CMAKE_CURRENT_BINARY_DIR}/refusing_driver.c)
target_link_libraries(loading_driver PRIVATE gpuaccept_settings gpuaccept_cuda_headers)
set_target_properties(loading_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 UNITY_BUILD OFF
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)

gpuaccept_test(cudnn_plans_test SOURCES cudnn_plans_test.cpp LIBRARIES gpuaccept_cuda_backend gpuaccept_cuda_headers)
add_dependencies(cudnn_plans_test loading_driver)
set_tests_properties(cudnn_plans_test PROPERTIES LABELS slow
  ENVIRONMENT_MODIFICATION "LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/driver")
