#pragma once

#include "reporting/results/results.hpp"
#include "reporting/store/hdf5_reader.hpp"
#include "reporting/store/hdf5_writer.hpp"

// /energy, which only the results of `energy` have.

namespace gpuaccept::store {

void write_energy(const h5::Writer& root, const Results& results);

/// `results.ranks` must have been read.
void read_energy(const h5::Reader& root, Results& results);

}  // namespace gpuaccept::store
