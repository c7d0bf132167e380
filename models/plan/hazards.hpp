#pragma once

#include <optional>
#include <string>

#include "models/plan/program.hpp"

namespace gpuaccept::models {

/// Describes the first pair of instructions that use the same memory, one of them writing, with no event between
/// them. Two steps in a row are checked, since a step can also race with the next.
std::optional<std::string> find_hazard(const Program& program);

}  // namespace gpuaccept::models
