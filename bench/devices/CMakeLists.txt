# Objects, since each program that uses them links a CUDA back end of its own choice: the real one, an emulated one or none.
gpuaccept_library(devices OBJECTS SOURCES devices.cpp lone_devices.cpp
  PUBLIC gpuaccept_cpu_backend gpuaccept_mpi gpuaccept_session fmt::fmt)
target_compile_definitions(gpuaccept_devices PRIVATE GPUACCEPT_VERSION="${PROJECT_VERSION}")
