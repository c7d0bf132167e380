#pragma once

#include "bench/commands/jobs/job_flags.hpp"
#include "bench/training/trainer.hpp"

namespace gpuaccept::cli {

struct RunSpec {
  JobSpec job;
  training::WorkloadRequest workload;
  training::Timing timing;
  std::optional<double> memory_fraction;
  std::vector<runtime::Drill> drills;
};

/// Those that say what to train and for how long, which are also the keys of a plan's tests.
Flags training_flags();
Flags run_flags();
/// Throws InputError.
RunSpec run_spec(const Arguments& arguments);

}  // namespace gpuaccept::cli
