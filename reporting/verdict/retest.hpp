#pragma once

#include "reporting/rules/inventory.hpp"
#include "reporting/rules/rule.hpp"

// A retest is a later run on some hosts of an acceptance, as after a repair. It replaces what it repeated there, and
// nothing else. Each rule says what it must repeat.

namespace gpuaccept::acceptance {

/// Whether a run came after an `accept` on some of the same hosts.
bool has_retest(const Evidence& evidence);

/// As apply_rules(), for each run by itself; the later ones then replace the earlier ones' checks.
Verdict apply_rules_with_retests(const Evidence& evidence, const Criteria& criteria);

struct JudgedRun {
  const Run* run;
  Verdict verdict;
  FleetInventory fleet;  ///< with each retested host as its latest retest found it
};

/// Takes out of `first` what `retest` has repeated, and adds to `replacements` what it did and did not do.
/// `against_first` are the checks that hold the retest to the first run's hosts.
void replace_checks(JudgedRun& first, const JudgedRun& retest, const Checks& against_first,
                    std::vector<Replacement>& replacements);

}  // namespace gpuaccept::acceptance
