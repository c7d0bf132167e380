# The commands that need no MPI and no GPU.
gpuaccept_library(offline_commands
  SOURCES
    cli/flags.cpp
  PUBLIC
    gpuaccept_results
  PRIVATE Boost::program_options fmt::fmt)
