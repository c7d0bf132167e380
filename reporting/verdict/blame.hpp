#pragma once

#include "reporting/evidence/evidence.hpp"
#include "reporting/results/verdict.hpp"

namespace gpuaccept::acceptance {

/// Turns the parts that the checks name into `verdict.culprits`, and marks the checks that those explain.
void find_culprits(Verdict& verdict, const Evidence& evidence);

}  // namespace gpuaccept::acceptance
