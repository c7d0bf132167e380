#pragma once

#include "reporting/results/results.hpp"
#include "reporting/store/hdf5_reader.hpp"
#include "reporting/store/hdf5_writer.hpp"

// /collectives, which a file has only if the fabric was tested.

namespace gpuaccept::store {

void write_collectives(const h5::Writer& root, const Results& results);
/// `results.ranks` must have been read.
void read_collectives(const h5::Reader& root, Results& results);

}  // namespace gpuaccept::store
