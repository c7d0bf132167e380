#pragma once

#include "reporting/results/results.hpp"
#include "reporting/store/hdf5_reader.hpp"
#include "reporting/store/hdf5_writer.hpp"

// /telemetry and /findings. A file lacks them when its results have none.

namespace gpuaccept::store {

void write_telemetry_groups(const h5::Writer& root, const Results& results);

/// `results.ranks` must have been read.
void read_telemetry_groups(const h5::Reader& root, Results& results);

}  // namespace gpuaccept::store
