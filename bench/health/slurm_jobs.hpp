#pragma once

#include "bench/telemetry/host_files.hpp"

namespace gpuaccept::health {

/// Whether a step of a Slurm job runs on this node. It asks no daemon, so it is cheap enough to poll.
bool slurm_runs_a_job(const HostFiles& files);

}  // namespace gpuaccept::health
