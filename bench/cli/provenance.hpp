#pragma once

#include "bench/runtime/launcher.hpp"
#include "reporting/results/results.hpp"

namespace gpuaccept::cli {

/// How and when this job was started, and with what.
Provenance provenance_of(const runtime::Environment& environment, const std::string& command);

/// "gpuaccept-20260131-094500-job123.h5", with a number added if a file has that name.
std::string default_output_name(const Provenance& provenance);

}  // namespace gpuaccept::cli
