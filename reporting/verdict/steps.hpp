#pragma once

#include "reporting/evidence/evidence.hpp"
#include "reporting/results/verdict.hpp"
#include "reporting/rules/inventory.hpp"
#include "reporting/rules/rule.hpp"

// The three steps of judge(): apply the rules, let retests replace checks, and find the culprits.

namespace gpuaccept::acceptance {

/// Every rule's checks of the evidence, all taken as one occasion, with its findings and figures. It sets neither the
/// outcome nor the culprits.
Verdict apply_rules(const Evidence& evidence, const Criteria& criteria);

/// Those that rest on the results files taken together. One that is about a single file names it.
Checks checks_among_files(const Evidence& evidence, const Criteria& criteria);

/// Puts the checks in the order of their rules.
void sort_checks(std::vector<Check>& checks);

/// Fills in what the checks' rule and run say of them all.
Checks stamped(Checks checks, const Rule& rule, const std::string& file);

// A retest is a later run on some hosts of an acceptance, as after a repair. It replaces what it repeated there, and
// nothing else. Each rule says what it must repeat.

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

/// Turns the parts that the checks name into `verdict.culprits`, and marks the checks that those explain.
void find_culprits(Verdict& verdict, const Evidence& evidence);

}  // namespace gpuaccept::acceptance
