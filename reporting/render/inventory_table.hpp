#pragma once

#include <string>

#include "reporting/results/inventory.hpp"

namespace gpuaccept::render {

/// One line for each fact that the fleet shares, and under it the parts that differ. Empty without an inventory.
std::string inventory_table(const Inventory& inventory);

}  // namespace gpuaccept::render
