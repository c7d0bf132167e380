# The commands that need no MPI and no GPU.
gpuaccept_library(offline_commands
  SOURCES
    cli/baseline_command.cpp
    cli/compare_command.cpp
    cli/criteria_flags.cpp
    cli/diagnose_command.cpp
    cli/export_command.cpp
    cli/flags.cpp
    cli/help.cpp
    cli/judge_command.cpp
    cli/policy_command.cpp
    cli/report_beside.cpp
    cli/report_command.cpp
    cli/recover_command.cpp
    cli/verdict_output.cpp
  PUBLIC
    gpuaccept_verdict
    gpuaccept_compare
    gpuaccept_diagnosis
    gpuaccept_html
    gpuaccept_loading
    gpuaccept_render
    gpuaccept_results
    gpuaccept_store
  PRIVATE Boost::program_options fmt::fmt)
