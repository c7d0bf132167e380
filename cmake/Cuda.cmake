# Finds the CUDA toolkit, cuDNN, NCCL and cudnn-frontend. Sets GPUACCEPT_HAS_CUDA.
# A toolkit without the rest is an error: a build that silently lost its GPU back end would be useless on a cluster.
set(GPUACCEPT_HAS_CUDA OFF)
if(NOT GPUACCEPT_CUDA)
  message(STATUS "gpuaccept: no CUDA back end (GPUACCEPT_CUDA=OFF)")
  return()
endif()

if(DEFINED ENV{CUDACXX} AND NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER $ENV{CUDACXX} CACHE FILEPATH "")
endif()
find_program(CMAKE_CUDA_COMPILER nvcc
  HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  if(NOT GPUACCEPT_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "GPUACCEPT_CUDA is ON, but nvcc was not found. Put it on PATH, or set CUDA_HOME.")
  endif()
  message(WARNING "nvcc was not found, so this build cannot use GPUs. Put it on PATH, or set CUDA_HOME.")
  return()
endif()

# Code for X.0 runs on every X.y, so the oldest card and each major version cover all that this nvcc knows. 8.9 adds FP8.
# The newest is also kept as PTX, for cards to come.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  list(FILTER known INCLUDE REGEX "^(75|89|([7-9]|[1-9][0-9])0)$")
  list(SORT known COMPARE NATURAL)
  list(POP_BACK known newest)
  list(TRANSFORM known APPEND -real)
  set(CMAKE_CUDA_ARCHITECTURES ${known} ${newest} CACHE STRING "The GPUs to compile kernels for")
endif()

set(CMAKE_CUDA_RUNTIME_LIBRARY None) # linked by name, so that the tests can link a double instead
enable_language(CUDA)
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION) # CMake knows nvcc's flag only from 3.25.2
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
find_package(CUDAToolkit 12 REQUIRED)

set(cudnn_soname libcudnn.so.9)
set(nccl_soname libnccl.so.2)
foreach(library cudnn nccl)
  string(TOUPPER ${library} name)
  set(hints ${${name}_ROOT} $ENV{${name}_ROOT} $ENV{${name}_HOME} ${CUDAToolkit_INCLUDE_DIRS}/..)
  find_path(${library}_INCLUDE_DIR ${library}.h HINTS ${hints} PATH_SUFFIXES include)
  # NVIDIA's wheels have only the versioned names.
  find_library(${library}_LIBRARY NAMES ${library} ${${library}_soname} HINTS ${hints} PATH_SUFFIXES lib lib64)
  if(NOT ${library}_INCLUDE_DIR OR NOT ${library}_LIBRARY)
    message(FATAL_ERROR "CUDA was found, but not ${library}.h and its library. Install them, or set ${name}_ROOT; "
                        "or ask for a build that cannot use GPUs with -DGPUACCEPT_CUDA=OFF.")
  endif()
endforeach()

find_path(cudnn_frontend_INCLUDE_DIR cudnn_frontend.h HINTS ${CUDNN_FRONTEND_ROOT} ${cudnn_INCLUDE_DIR}
  PATH_SUFFIXES include)
set(frontend_dir ${cudnn_frontend_INCLUDE_DIR})
# Older ones have no deterministic attention on Blackwell with a current cuDNN.
set(frontend_minor 35)
if(frontend_dir)
  file(STRINGS ${frontend_dir}/cudnn_frontend_version.h installed_minor REGEX "define CUDNN_FRONTEND_MINOR_VERSION")
  string(REGEX MATCH "[0-9]+" installed_minor "${installed_minor}")
endif()
if(NOT installed_minor GREATER_EQUAL frontend_minor)
  gpuaccept_unpack_wheel(nvidia-cudnn-frontend 1.${frontend_minor}.1 wheel_dir)
  if(NOT wheel_dir)
    message(FATAL_ERROR "NVIDIA's cudnn-frontend 1.${frontend_minor} or later is not installed and could not be "
                        "fetched. Set CUDNN_FRONTEND_ROOT to a copy of it.")
  endif()
  set(frontend_dir ${wheel_dir}/include)
endif()

# Headers and libraries are separate targets, so that the same objects can be linked with NVIDIA's or with doubles.
add_library(gpuaccept_cuda_headers INTERFACE)
target_include_directories(gpuaccept_cuda_headers SYSTEM INTERFACE
  ${CUDAToolkit_INCLUDE_DIRS} ${cudnn_INCLUDE_DIR} ${nccl_INCLUDE_DIR} ${frontend_dir})
add_library(gpuaccept_cuda_libraries INTERFACE)
target_link_libraries(gpuaccept_cuda_libraries INTERFACE CUDA::cudart CUDA::cublasLt ${cudnn_LIBRARY} ${nccl_LIBRARY})

set(GPUACCEPT_HAS_CUDA ON)
message(STATUS "gpuaccept: CUDA ${CUDAToolkit_VERSION} for ${CMAKE_CUDA_ARCHITECTURES}, ${cudnn_LIBRARY}, ${nccl_LIBRARY}")
