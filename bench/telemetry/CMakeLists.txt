# Watches a rank's GPU, kernel log and NCCL log. It needs neither MPI nor the CUDA runtime.
include(${PROJECT_SOURCE_DIR}/cmake/Nvml.cmake)

gpuaccept_library(telemetry
  SOURCES
    kernel_watch.cpp log_digest.cpp nccl_capture.cpp nccl_settings.cpp network_ports.cpp rank_evidence.cpp
    rank_monitor.cpp sample_series.cpp sampler.cpp
  PUBLIC gpuaccept_results
  PRIVATE gpuaccept_diagnosis Boost::headers fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

if(GPUACCEPT_NVML_INCLUDE_DIR)
  target_sources(gpuaccept_telemetry PRIVATE nvml_clocks.cpp nvml_library.cpp nvml_listing.cpp nvml_sensors.cpp)
  target_include_directories(gpuaccept_telemetry SYSTEM PRIVATE ${GPUACCEPT_NVML_INCLUDE_DIR})
else()
  target_sources(gpuaccept_telemetry PRIVATE no_sensors.cpp)
endif()
