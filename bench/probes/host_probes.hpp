#pragma once

#include "bench/runtime/device.hpp"
#include "bench/telemetry/host_setup.hpp"

// What the host does for its GPUs: how fast its memory is, and how soon it starts a kernel.
namespace gpuaccept::probes {

/// Copies within the node's memory, with a thread on each of its cores that this job may use. It leaves a node alone
/// whose CPUs are at work, or whose memory is nearly full. A tiny test has one thread, and takes no time.
HostTest time_host_memory(const HostFiles& files, const telemetry::NumaNode& node, bool tiny);

/// Every rank calls this together, and rank 0 adds to the results.
void probe_host(runtime::Job& job, const runtime::Device& device, const HostFiles& files, bool has_gpu, bool tiny,
                runtime::SharedResults& results);

}  // namespace gpuaccept::probes
