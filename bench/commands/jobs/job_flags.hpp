#pragma once

#include <filesystem>

#include "bench/cli/flags.hpp"
#include "bench/devices/devices.hpp"

namespace gpuaccept::cli {

/// What every command that runs under a launcher is told.
struct JobSpec {
  devices::Request devices;
  double timeout_seconds = 600;
};

Flags job_flags();
JobSpec job_spec(const Arguments& arguments);

/// --output, --overwrite and --checkpoint-interval.
Flags output_flags();
session::OutputSpec output_spec(const Arguments& arguments);

/// --root, and the folder that it names.
Flag root_flag();
std::filesystem::path root_folder(const Arguments& arguments);

Flag expect_gpus_flag();
OptionalCount expected_gpus(const Arguments& arguments);

}  // namespace gpuaccept::cli
