# What a verdict rests on: the given files, and the tests and findings in them.
gpuaccept_library(evidence
  SOURCES combine.cpp findings.cpp inputs.cpp
  PUBLIC gpuaccept_criteria gpuaccept_diagnosis
  PRIVATE fmt::fmt)
