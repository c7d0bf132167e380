#pragma once

#include <vector>

#include "bench/cli/command.hpp"

namespace gpuaccept::cli {

/// Every command, in the order that `--help` lists them.
inline std::vector<Command> all_commands() {
  return {
  };
}

}  // namespace gpuaccept::cli
