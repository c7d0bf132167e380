#pragma once

#include "bench/telemetry/gpu_listing.hpp"
#include "bench/telemetry/host_files.hpp"

namespace gpuaccept::preflight {

/// Joins what the driver lists with what is on the PCI bus. The caller sets the host's name.
HostInventory describe_host(const HostFiles& files, const telemetry::GpuListing& listing);

/// The limit on this process's locked memory.
OptionalCount memlock_bytes(const HostFiles& files);

}  // namespace gpuaccept::preflight
