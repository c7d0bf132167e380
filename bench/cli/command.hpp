#pragma once

#include <string>
#include <vector>

#include "bench/cli/flags.hpp"
#include "bench/runtime/exit_codes.hpp"

namespace gpuaccept::cli {

struct Command {
  std::string name;
  std::string operands;  ///< as the usage line shows them; empty when it takes none
  std::string summary;
  std::string example;
  Flags flags;
  int (*execute)(const Arguments&);  ///< returns the exit code; throws InputError for exit code 2
  bool parallel = false;             ///< its ranks act as one program, for which rank 0 speaks
};

}  // namespace gpuaccept::cli
