cmake_minimum_required(VERSION 3.24)
project(gpuaccept VERSION 0.1.0 LANGUAGES C CXX)

set(GPUACCEPT_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO (whenever nvcc is found)")
option(GPUACCEPT_TESTS "Build the tests" OFF)
option(GPUACCEPT_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 32)

include(GNUInstallDirs)
include(cmake/Targets.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(reporting)
add_subdirectory(bench)

if(GPUACCEPT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
