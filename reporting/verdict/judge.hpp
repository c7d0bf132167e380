#pragma once

#include <vector>

#include "reporting/evidence/evidence.hpp"
#include "reporting/results/verdict.hpp"

namespace gpuaccept::acceptance {

/// Applies every rule. It reads no clock, file, environment or device.
Verdict judge(const Evidence& evidence, const Criteria& criteria);

/// The verdict of `selftest`, from its results' `ranks`, `self_test` and `events`.
Verdict judge_self_test(const Results& results);

/// FAIL if any check fails; else INCOMPLETE if a required one is not measured; else WARN if any warns; else PASS.
Outcome outcome_of(const std::vector<Check>& checks);

/// The evidence's speeds as the figures to expect of others. A run's solo phase gives the one-GPU figure.
/// Throws InputError for evidence that would set a wrong bar: a failure, a drill, an unfinished run, an unknown GPU.
Baseline make_site_baseline(const Evidence& evidence, const Criteria& criteria, const Verdict& verdict);

}  // namespace gpuaccept::acceptance
