# A rule for each check, and the table of them all. A new file is picked up by itself.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
gpuaccept_library(rules SOURCES ${sources} PUBLIC gpuaccept_evidence fmt::fmt)
