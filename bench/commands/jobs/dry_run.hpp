#pragma once

#include "bench/commands/jobs/job_flags.hpp"

namespace gpuaccept::cli {

/// What a dry run takes the devices to be. `gpu_name` may be empty.
training::Capabilities assumed_capabilities(const JobSpec& spec, const std::string& gpu_name);

/// Prints what one GPU would do in a step, counted from the real plan. It starts no MPI and opens no device.
void print_plan(const RunSpec& spec, const Arguments& arguments);

}  // namespace gpuaccept::cli
