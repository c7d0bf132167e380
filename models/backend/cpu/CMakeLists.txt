find_package(OpenMP REQUIRED COMPONENTS CXX)

gpuaccept_library(cpu_backend
  SOURCES convolution.cpp cpu_backend.cpp elementwise.cpp instruments.cpp lanes.cpp matmul.cpp normalisation.cpp
          pooling.cpp relu.cpp softmax.cpp
  PUBLIC gpuaccept_models
  PRIVATE dnnl::dnnl OpenMP::OpenMP_CXX Threads::Threads)
target_compile_options(gpuaccept_cpu_backend PRIVATE -O3)
