# The commands that measure.
gpuaccept_library(job_commands
  SOURCES accept_command.cpp accept_dry_run.cpp accept_plan.cpp benchmark_command.cpp collectives_command.cpp dry_run.cpp
          energy_command.cpp fabric_flags.cpp job_flags.cpp launch.cpp preflight_command.cpp run_command.cpp run_spec.cpp
          selftest_command.cpp
  PRIVATE gpuaccept_cli gpuaccept_energy gpuaccept_mpi gpuaccept_plans gpuaccept_preflight gpuaccept_speed
          gpuaccept_stages fmt::fmt nlohmann_json::nlohmann_json)
