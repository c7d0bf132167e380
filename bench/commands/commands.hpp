#pragma once

#include <vector>

#include "bench/cli/command.hpp"

namespace gpuaccept::cli {

Command accept_command();
Command run_command();
Command collectives_command();
Command energy_command();
Command preflight_command();
Command selftest_command();
Command benchmark_command();

Command judge_command();
Command diagnose_command();
Command report_command();
Command export_command();
Command compare_command();
Command baseline_command();
Command policy_command();
Command completion_command();
Command manual_command();
Command recover_command();

/// Every command, in the order that `--help` lists them.
inline std::vector<Command> all_commands() {
  // clang-format off
  return {
      accept_command(),
      run_command(),
      collectives_command(),
      preflight_command(),
      selftest_command(),
      energy_command(),
      benchmark_command(),
      judge_command(),
      diagnose_command(),
      report_command(),
      export_command(),
      compare_command(),
      baseline_command(),
      policy_command(),
      completion_command(),
      manual_command(),
      recover_command(),
  };
  // clang-format on
}

}  // namespace gpuaccept::cli
