#pragma once

#include <map>
#include <string>

#include "reporting/results/results.hpp"

namespace gpuaccept {

/// The recorded variables that can change a run's speed, as in NCCL_ALGO=Tree. Those that only place a job or make it
/// log are left out.
std::map<std::string, std::string> tuning_variables(const Provenance& provenance);

/// Whether two runs had the same libraries and the same tuning variables.
bool have_same_settings(const Provenance& one, const Provenance& other);

}  // namespace gpuaccept
