# What each GPU does alone. A probe is one file here, and all_probes.cpp lists them.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
gpuaccept_library(probes SOURCES ${sources} PUBLIC gpuaccept_rules gpuaccept_training PRIVATE fmt::fmt)
