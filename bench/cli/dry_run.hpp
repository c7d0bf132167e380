#pragma once

#include "bench/cli/run_spec.hpp"

namespace gpuaccept::cli {

/// Prints what one GPU would do in a step, counted from the real plan. It starts no MPI and opens no device.
void print_plan(const RunSpec& spec, const Arguments& arguments);

}  // namespace gpuaccept::cli
