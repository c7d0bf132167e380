#pragma once

#include <filesystem>
#include <functional>

#include "bench/cli/flags.hpp"
#include "bench/runtime/drill.hpp"
#include "bench/runtime/job.hpp"

namespace gpuaccept::cli {

/// What every command that runs under a launcher is told.
struct JobSpec {
  enum class Device : std::uint8_t { automatic, cuda, cpu };

  Device device = Device::automatic;
  bool bind = true;
  bool use_graph = true;
  bool share_gpu = false;
  double timeout_seconds = 600;
};

std::vector<Flag> job_flags();
JobSpec job_spec(const Arguments& arguments);

/// --root, and the folder that it names.
Flag root_flag();
std::filesystem::path root_folder(const Arguments& arguments);

Flag expect_gpus_flag();
OptionalCount expected_gpus(const Arguments& arguments);

/// --inject, for the commands that put runtime::Faults in their device.
Flag inject_flag();
std::vector<runtime::Drill> drills_of(const Arguments& arguments);

/// Starts the job, and returns what `work` does on rank 0. The other ranks exit with 0: were one to fail first, the
/// launcher would kill rank 0 before it had spoken.
int as_job(const JobSpec& spec, const std::function<int(runtime::Job&)>& work);

}  // namespace gpuaccept::cli
