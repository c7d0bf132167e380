#pragma once

#include "reporting/evidence/evidence.hpp"
#include "reporting/results/verdict.hpp"

namespace gpuaccept::acceptance {

/// The evidence's speeds as the figures to expect of others. A run's solo phase gives the one-GPU figure.
/// Throws InputError for evidence that would set the bar wrongly: a failure, a drill, an unfinished run, an unknown
/// GPU.
Baseline make_site_baseline(const Evidence& evidence, const Criteria& criteria, const Verdict& verdict);

}  // namespace gpuaccept::acceptance
