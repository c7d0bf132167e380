#pragma once

#include <string>

#include "reporting/results/verdict.hpp"

namespace gpuaccept::render {

/// The scaling table, the checks, the culprits with advice, and last the verdict line.
std::string to_terminal(const Verdict& verdict, bool colour);

}  // namespace gpuaccept::render
