# Finds NVIDIA's nvml.h, and sets GPUACCEPT_NVML_INCLUDE_DIR if there is one. The library is opened at run time.
find_path(GPUACCEPT_NVML_INCLUDE_DIR nvml.h
  HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES include)
if(NOT GPUACCEPT_NVML_INCLUDE_DIR)
  gpuaccept_unpack_wheel(nvidia-nvml-dev 13.0.87 nvml_wheel)
  if(nvml_wheel)
    find_path(GPUACCEPT_NVML_INCLUDE_DIR nvml.h PATHS ${nvml_wheel}/nvidia/cu13/include NO_DEFAULT_PATH)
  endif()
endif()
if(NOT GPUACCEPT_NVML_INCLUDE_DIR)
  set(remedy "Install the CUDA toolkit's nvml.h (cuda-nvml-dev), or set GPUACCEPT_NVML_INCLUDE_DIR to its folder.")
  if(GPUACCEPT_HAS_CUDA)
    message(FATAL_ERROR "nvml.h was not found, and no GPU can pass without telemetry. ${remedy}")
  endif()
  message(WARNING "nvml.h was not found, so this build reads no GPU sensors. ${remedy}")
endif()
