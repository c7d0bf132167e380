# What changed between two results files.
gpuaccept_library(compare SOURCES compare.cpp compare_rates.cpp PUBLIC gpuaccept_verdict PRIVATE fmt::fmt)
