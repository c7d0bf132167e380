gpuaccept_library(selftest SOURCES selftest.cpp PUBLIC gpuaccept_training PRIVATE fmt::fmt)
