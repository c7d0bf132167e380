#pragma once

#include <vector>

#include "reporting/analysis/performance.hpp"
#include "reporting/evidence/evidence.hpp"

namespace gpuaccept::acceptance {

/// The evidence's tests, by model and size, each under a name of its own. Results of one workload on the same GPUs
/// become one test's repeats. Runs on different hosts stay apart, since a mean would hide the slow ones.
/// `tolerance` is for summaries, as in analysis::measure().
std::vector<analysis::Performance> combine_tests(const Evidence& evidence, double tolerance);

}  // namespace gpuaccept::acceptance
