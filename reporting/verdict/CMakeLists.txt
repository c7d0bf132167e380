# Applies the rules, lets retests replace their checks, and names the culprits.
gpuaccept_library(verdict
  SOURCES
    inputs.cpp judge.cpp retest.cpp retest_peers.cpp retest_replacement.cpp self_test_rule.cpp site_baseline.cpp
  PUBLIC gpuaccept_rules
  PRIVATE fmt::fmt)
