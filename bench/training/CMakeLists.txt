gpuaccept_library(training
  SOURCES attention.cpp digests.cpp live_segment.cpp memory_fit.cpp shared_tuning.cpp step_timer.cpp trainer.cpp
          workload.cpp
  PUBLIC gpuaccept_runtime
  PRIVATE gpuaccept_criteria fmt::fmt)
