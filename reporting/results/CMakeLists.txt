# The records that bench/ fills in and the rules read, with their tables of fields.
gpuaccept_library(results
  SOURCES fabric.cpp finding.cpp probes.cpp self_test.cpp step_axis.cpp verdict.cpp
  PUBLIC gpuaccept_text
  PRIVATE fmt::fmt)
