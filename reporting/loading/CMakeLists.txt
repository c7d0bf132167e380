# The files that a user names, of whatever kind, as evidence for the judge.
gpuaccept_library(loading
  SOURCES crash_guard.cpp evidence_files.cpp
  PUBLIC gpuaccept_store gpuaccept_verdict
  PRIVATE gpuaccept_diagnosis fmt::fmt)
