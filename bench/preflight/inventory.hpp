#pragma once

#include "bench/runtime/job.hpp"
#include "bench/telemetry/gpu_driver.hpp"
#include "bench/telemetry/host_files.hpp"

namespace gpuaccept::preflight {

/// Joins what the driver lists with what is on the PCI bus. The caller sets the host's name.
HostInventory describe_host(const HostFiles& files, const telemetry::GpuListing& listing);

/// The limit on this process's locked memory.
OptionalCount memlock_bytes(const HostFiles& files);

/// Every rank calls this together, before the job has a context on any GPU: that would count as another process. Rank 0
/// gets every host. `ranks` tells which GPUs the job drives.
Inventory take_inventory(runtime::Job& job, const HostFiles& files, const std::vector<Rank>& ranks);

}  // namespace gpuaccept::preflight
