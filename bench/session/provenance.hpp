#pragma once

#include "bench/runtime/launcher.hpp"
#include "reporting/results/results.hpp"

namespace gpuaccept::session {

/// Adds the command line, the time, and what the environment says of the job.
Provenance with_launch(Provenance provenance, const runtime::Environment& environment);

/// "gpuaccept-20260131-094500-job123.h5", with a number added if a file has that name.
std::string default_output_name(const Provenance& provenance);

}  // namespace gpuaccept::session
