find_package(OpenMP REQUIRED COMPONENTS CXX)

gpuaccept_library(cpu_backend PUBLIC gpuaccept_models PRIVATE dnnl::dnnl OpenMP::OpenMP_CXX Threads::Threads)
# Nothing reads errno or the floating-point exception flags, and keeping them exact would keep comparisons and roots out of vectors.
target_compile_options(gpuaccept_cpu_backend PRIVATE -O3 -ffp-contract=fast -fno-trapping-math -fno-math-errno)
