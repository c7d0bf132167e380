#pragma once

#include "reporting/results/probes.hpp"
#include "reporting/store/hdf5_reader.hpp"
#include "reporting/store/hdf5_writer.hpp"

// The group /probes, which a file may lack.

namespace gpuaccept::store {

void write_probes(const h5::Writer& root, const Probes& probes);
Probes read_probes(const h5::Reader& root, std::size_t job_ranks);

}  // namespace gpuaccept::store
