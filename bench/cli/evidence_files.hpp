#pragma once

#include <string>
#include <vector>

#include "bench/cli/criteria_flags.hpp"
#include "bench/cli/flags.hpp"
#include "reporting/acceptance/evidence.hpp"

namespace gpuaccept::cli {

struct LoadedEvidence {
  acceptance::Evidence evidence;
  std::vector<CriteriaInFile> criteria;
  std::vector<std::string> notes;  ///< on how the files were taken
};

/// Reads a command's operands, each by what its content shows it to be, and --gpu. Throws InputError.
LoadedEvidence load_evidence(const Arguments& arguments);

}  // namespace gpuaccept::cli
