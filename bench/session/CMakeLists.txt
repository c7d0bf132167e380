gpuaccept_library(session SOURCES checkpoints.cpp provenance.cpp recorder.cpp session.cpp
  PUBLIC gpuaccept_loading gpuaccept_telemetry gpuaccept_training
  PRIVATE fmt::fmt)
