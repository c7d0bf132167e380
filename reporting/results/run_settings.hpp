#pragma once

#include <map>
#include <string>
#include <string_view>

#include "reporting/results/results.hpp"

namespace gpuaccept {

/// Whether NVIDIA's libraries or the network's obey a variable.
bool is_library_variable(std::string_view name);
/// Whether a recorded variable can change a run's speed, as NCCL_ALGO can. Others only place a job, or make it log.
bool is_tuning_variable(std::string_view name);
/// Those of a run.
std::map<std::string, std::string> tuning_variables(const Provenance& provenance);

/// The same, with those that a benchmark's plan gave this test.
std::map<std::string, std::string> tuning_variables(const Results& results, const std::string& test);
/// Only the latter; empty for a test of any other command.
std::map<std::string, std::string> variables_of_point(const Results& results, const std::string& test);

/// Lines such as "NCCL_ALGO=Ring", as names and values, in their order.
std::vector<std::pair<std::string, std::string>> assignments_in(const std::string& lines);

/// The flags on its command line that change a run's speed, and are no part of a workload: "--no-graph".
std::vector<std::string> tuning_flags(const Provenance& provenance);

/// Whether two runs had the same libraries, and the same tuning variables and flags.
bool have_same_settings(const Provenance& one, const Provenance& other);

}  // namespace gpuaccept
