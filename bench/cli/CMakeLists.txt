gpuaccept_library(cli
  SOURCES criteria_flags.cpp flags.cpp help.cpp report_beside.cpp verdict_output.cpp
  PUBLIC gpuaccept_diagnosis gpuaccept_html gpuaccept_loading gpuaccept_render
  PRIVATE Boost::program_options fmt::fmt)
