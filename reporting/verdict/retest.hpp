#pragma once

#include <functional>
#include <optional>

#include "reporting/rules/rules.hpp"

// After a repair, a later run on some hosts of an acceptance replaces what it repeated there, and nothing else.

namespace gpuaccept::acceptance {

/// Whether a run came after an `accept` on some of the same hosts.
bool has_retest(const Evidence& evidence);

/// Judges each run by itself with `judge_alone`, and lets the later ones replace the earlier ones' checks. It does not
/// set the outcome.
Verdict judge_with_retests(const Evidence& evidence, const Criteria& criteria,
                           const std::function<Verdict(const Evidence&)>& judge_alone);

struct JudgedRun {
  const Run* run;
  Verdict verdict;
  Results fleet;  ///< its ranks, telemetry and inventory, with each retested host as its latest retest found it
};

/// Takes out of `first` what `retest` has repeated, and adds to `replacements` what it did and did not do.
void replace_checks(JudgedRun& first, const JudgedRun& retest, const Checks& against_first,
                    std::vector<Replacement>& replacements);

/// A host that is slow throughout has no straggler by itself. So these hold a retest to the first run's other hosts:
/// `straggler`, `slow_group`, `fabric` and `integrity`, each where both runs measured it.
Checks check_against_first_run(const Results& retest, const Results& first, const Policy& policy);

}  // namespace gpuaccept::acceptance
