#pragma once

#include <string>

#include "reporting/results/results.hpp"

namespace gpuaccept::render {

/// A table for each sweep, with nccl-tests' columns, and one for the pair tests.
std::string fabric_tables(const FabricTest& test, const std::vector<Rank>& ranks);

}  // namespace gpuaccept::render
