# Runs a command again and again under the sampler.
gpuaccept_library(energy
  SOURCES model_run.cpp profiler.cpp
  PUBLIC gpuaccept_training
  PRIVATE gpuaccept_analysis gpuaccept_telemetry fmt::fmt)
