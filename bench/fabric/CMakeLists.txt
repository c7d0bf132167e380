# Collective sweeps, and tests of pairs of hosts.
gpuaccept_library(fabric
  SOURCES exchanger.cpp fabric.cpp rdma_ports.cpp
  PUBLIC gpuaccept_rules gpuaccept_runtime
  PRIVATE gpuaccept_telemetry gpuaccept_training Boost::headers fmt::fmt)
