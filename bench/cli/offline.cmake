# The commands that need no MPI and no GPU.
gpuaccept_library(offline_commands
  SOURCES
    cli/baseline_command.cpp
    cli/crash_guard.cpp
    cli/criteria_flags.cpp
    cli/diagnose_command.cpp
    cli/evidence_files.cpp
    cli/flags.cpp
    cli/help.cpp
    cli/judge_command.cpp
    cli/policy_command.cpp
    cli/verdict_output.cpp
  PUBLIC
    gpuaccept_acceptance
    gpuaccept_diagnosis
    gpuaccept_render
    gpuaccept_results
    gpuaccept_store
  PRIVATE Boost::program_options fmt::fmt)
