#pragma once

#include "reporting/rules/rule.hpp"

// The part of `integrity` that compares the GPUs' results.

namespace gpuaccept::acceptance {

/// By replicas' weights, fingerprints, copies, tuned algorithms and the memory pattern.
Check compare_gpus_results(const Results& results);

/// A host whose GPUs are all wrong alike agrees with itself, so a retest's fingerprints are held to the first run's.
Checks fingerprints_against_first_run(const Results& retest, const Results& first, const Policy& policy);

}  // namespace gpuaccept::acceptance
