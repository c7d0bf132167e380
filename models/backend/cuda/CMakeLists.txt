if(NOT GPUACCEPT_HAS_CUDA)
  gpuaccept_library(cuda_backend SOURCES no_cuda.cpp PUBLIC gpuaccept_models)
  return()
endif()

# The frontend only builds descriptors, at start-up. Optimising it would triple the slowest compile of the build.
# NVRTC is linked by its path, as the target CUDA::nvrtc would bring the driver with it.
gpuaccept_library(cudnn_graph SOURCES cudnn_graph.cpp
  PUBLIC gpuaccept_cuda_headers PRIVATE ${CUDA_nvrtc_LIBRARY} ${CMAKE_DL_LIBS})
target_compile_definitions(gpuaccept_cudnn_graph PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_compile_options(gpuaccept_cudnn_graph PRIVATE -O0)

# Objects, since the host code and the kernels call each other, and the tests pair it with other kernels.
gpuaccept_library(cuda_host OBJECTS
  SOURCES burn_kernels.cpp candidates.cpp cuda_backend.cpp cudnn_ops.cpp devices.cpp instruments.cpp matmul.cpp streams.cpp
  PUBLIC gpuaccept_models gpuaccept_cudnn_graph fmt::fmt)

set(kernels batch_norm.cu burn.cu elementwise.cu embedding.cu epilogue.cu experts.cu fp8.cu head_norm.cu instruments.cu
  layer_norm.cu lstm.cu pooling.cu rotary.cu router.cu softmax.cu step_checks.cu swiglu.cu)
list(TRANSFORM kernels PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/kernels/)
list(TRANSFORM kernels REPLACE "(.+)" "#include \"\\1\"" OUTPUT_VARIABLE includes)
list(JOIN includes "\n" includes)
set(GPUACCEPT_ALL_KERNELS ${CMAKE_CURRENT_BINARY_DIR}/all_kernels.cu CACHE INTERNAL "")
file(CONFIGURE OUTPUT ${GPUACCEPT_ALL_KERNELS} CONTENT "${includes}\n")
# CMake has no unity build of CUDA before 3.31, and most of nvcc's time goes on reading the headers for each architecture.
if(CMAKE_UNITY_BUILD)
  set(kernels ${GPUACCEPT_ALL_KERNELS})
endif()

gpuaccept_library(cuda_backend SOURCES ${kernels} PUBLIC gpuaccept_models
  PRIVATE gpuaccept_cuda_host gpuaccept_cuda_libraries)
# The random numbers and the shape arithmetic are constexpr functions that the host shares.
target_compile_options(gpuaccept_cuda_backend PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Wno-deprecated-gpu-targets>")
# ptxas reports a kernel that spills registers or keeps an array in local memory. With GPUACCEPT_WERROR, as in CI,
# that fails the build.
target_compile_options(gpuaccept_cuda_backend PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warn-on-spills;-Xptxas=--warn-on-local-memory-usage>")
