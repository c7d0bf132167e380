# The CUDA back end's own host code and kernels, over doubles of everything that NVIDIA supplies.
find_package(Boost CONFIG REQUIRED COMPONENTS context)
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)

gpuaccept_library(cuda_doubles OBJECTS
  SOURCES cublaslt.cpp cudnn.cpp cudnn_operations.cpp fibers.cpp machine.cpp nccl.cpp peers.cpp
          sanitizer_options.cpp streams.cpp
  PUBLIC gpuaccept_cuda_headers Boost::context)
target_compile_options(gpuaccept_cuda_doubles PRIVATE -fno-strict-aliasing)

list(TRANSFORM GPUACCEPT_KERNEL_SOURCES REPLACE "(.+)" "#include \"\\1\"" OUTPUT_VARIABLE includes)
list(JOIN includes "\n" includes)
file(CONFIGURE OUTPUT emulated_kernels.cpp CONTENT "#include \"tests/support/cuda/device_language.hpp\"\n${includes}\n")
gpuaccept_library(emulated_kernels OBJECTS SOURCES ${CMAKE_CURRENT_BINARY_DIR}/emulated_kernels.cpp
  PUBLIC gpuaccept_cuda_headers)
target_compile_options(gpuaccept_emulated_kernels PRIVATE ${sanitizers} -O1 -g1 -fno-strict-aliasing -Wno-unknown-pragmas)

add_library(gpuaccept_emulated_cuda INTERFACE)
foreach(part cuda_doubles cuda_host emulated_kernels)
  target_link_libraries(gpuaccept_emulated_cuda INTERFACE gpuaccept_${part} $<TARGET_OBJECTS:gpuaccept_${part}>)
endforeach()
target_link_options(gpuaccept_emulated_cuda INTERFACE ${sanitizers})

# The whole program on that imaginary machine, for the tests in tests/e2e. It is never installed.
add_executable(gpuaccept_emulated)
target_link_libraries(gpuaccept_emulated PRIVATE gpuaccept_program gpuaccept_nccl gpuaccept_emulated_cuda)
set_target_properties(gpuaccept_emulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
