file(GLOB stages CONFIGURE_DEPENDS *.cpp)
gpuaccept_library(stages SOURCES ${stages}
  PUBLIC gpuaccept_fabric gpuaccept_session
  PRIVATE gpuaccept_preflight gpuaccept_probes gpuaccept_selftest fmt::fmt)
