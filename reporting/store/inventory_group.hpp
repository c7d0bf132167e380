#pragma once

#include "reporting/results/inventory.hpp"
#include "reporting/store/hdf5_reader.hpp"
#include "reporting/store/hdf5_writer.hpp"

// The group /inventory, which a file may lack.

namespace gpuaccept::store {

void write_inventory(const h5::Writer& root, const Inventory& inventory);
Inventory read_inventory(const h5::Reader& root);

}  // namespace gpuaccept::store
