gpuaccept_library(runtime
  SOURCES affinity.cpp causes.cpp child_process.cpp deadline.cpp device.cpp drill.cpp job.cpp launcher.cpp placement.cpp
          progress.cpp signals.cpp watchdog.cpp
  PUBLIC gpuaccept_models gpuaccept_results
  PRIVATE fmt::fmt hwloc::hwloc Threads::Threads)
