# Applies the rules, lets retests replace their checks, and names the culprits.
gpuaccept_library(verdict
  SOURCES apply_rules.cpp blame.cpp judge.cpp retest.cpp retest_replacement.cpp site_baseline.cpp
  PUBLIC gpuaccept_rules
  PRIVATE fmt::fmt)
