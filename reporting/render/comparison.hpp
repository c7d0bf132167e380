#pragma once

#include <string>

#include "reporting/results/comparison.hpp"

namespace gpuaccept::render {

/// For a terminal. Long lists are cut short; to_json() has them whole.
std::string to_terminal(const Comparison& comparison);

}  // namespace gpuaccept::render
