#pragma once

#include <string>

#include "reporting/results/results.hpp"

// Running a test's training again on one of its hosts.

namespace gpuaccept {

/// The test's workload, without the groups that this host's ranks cannot form. A model whose state was divided among
/// more GPUs than the host has keeps as many layers as leave it room.
Workload workload_on_one_host(const Results& results, const TrainingTest& test, const std::string& host);

/// The command that repeats a wrong step for a minute, with only the ranks of that one's host.
std::string replay_command(const Results& results, const TrainingTest& test, const WrongStep& wrong);

}  // namespace gpuaccept
