#pragma once

#include <set>
#include <string>

#include "reporting/rules/rule.hpp"

// The part of `integrity` that judges what a training test's own checks found.

namespace gpuaccept::acceptance {

inline constexpr Limit shared_fault{"integrity.shared_fault_share",
                                    0.9,
                                    Unit::fraction,
                                    Source::ours,
                                    std::nullopt,
                                    "If this share of the like GPUs have wrong steps in a checked test, the libraries "
                                    "are suspected and no GPU is blamed."};

/// As Conditions::measurements names it.
std::string training_on(const Workload& workload);

/// That, and the experts' traffic between hosts if the test had any. On other hosts the same workload may have none.
std::set<std::string> measurements_in(const Results& results, const TrainingTest& test);

/// Whether a retest must make that traffic again.
bool needs_experts_among_hosts(const Conditions& conditions);

/// The conditions of a wrong value that showed in this step, counted through the repeats. It may have come with heat,
/// so a retest must do the same training for a share of that time.
Conditions conditions_of_wrong_value(const Results& results, const TrainingTest& test, std::int64_t step,
                                     const Policy& policy);

/// Those, and the network if the collective crossed it.
Conditions conditions_of_wrong_collective(const Results& results, const TrainingTest& test, std::int64_t step,
                                          const Policy& policy);

/// The ranks of the test's group that has this rank.
std::span<const int> group_with(const TrainingTest& test, int rank);

/// The failures and gaps of a checked test; nothing for another.
Grades wrong_steps_in(const Results& results, const TrainingTest& test, const Policy& policy);

}  // namespace gpuaccept::acceptance
