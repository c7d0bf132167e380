#pragma once

#include <vector>

#include "bench/cli/command.hpp"

namespace gpuaccept::cli {

Command judge_command();
Command baseline_command();
Command policy_command();

/// Every command, in the order that `--help` lists them.
inline std::vector<Command> all_commands() {
  return {
      judge_command(),
      baseline_command(),
      policy_command(),
  };
}

}  // namespace gpuaccept::cli
