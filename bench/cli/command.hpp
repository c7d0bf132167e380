#pragma once

#include <string>
#include <vector>

#include "bench/cli/flags.hpp"

namespace gpuaccept::cli {

inline constexpr int exit_ok = 0;
inline constexpr int exit_broken = 1;
inline constexpr int exit_bad_input = 2;
inline constexpr int exit_fail = 3;
inline constexpr int exit_incomplete = 4;

struct Command {
  std::string name;
  std::string operands;  ///< as the usage line shows them; empty when it takes none
  std::string summary;
  std::string example;
  std::vector<Flag> flags;
  int (*execute)(const Arguments&);  ///< returns the exit code; throws InputError for exit code 2
};

}  // namespace gpuaccept::cli
