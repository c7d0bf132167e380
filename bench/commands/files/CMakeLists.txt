# The commands that only read files, and so need no MPI and no GPU.
gpuaccept_library(file_commands
  SOURCES baseline_command.cpp compare_command.cpp diagnose_command.cpp export_command.cpp judge_command.cpp
          policy_command.cpp recover_command.cpp report_command.cpp
  PRIVATE gpuaccept_cli gpuaccept_compare fmt::fmt)
