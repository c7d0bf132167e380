#pragma once

#include <vector>

#include "reporting/evidence/evidence.hpp"
#include "reporting/results/verdict.hpp"

namespace gpuaccept::acceptance {

/// Each file of the evidence, with its kind and the figures that show how it was read.
std::vector<Input> inputs_of(const Evidence& evidence);

}  // namespace gpuaccept::acceptance
