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

}  // namespace gpuaccept::acceptance
