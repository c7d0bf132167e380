#pragma once

#include "bench/runtime/job.hpp"
#include "bench/telemetry/host_files.hpp"

namespace gpuaccept::preflight {

/// Every rank calls this together, before the job has a context on any GPU: that would count as another process. Rank 0
/// gets every host. `ranks` tells which GPUs the job drives.
Inventory take_inventory(runtime::Job& job, const HostFiles& files, const std::vector<Rank>& ranks);

}  // namespace gpuaccept::preflight
