#pragma once

#include "bench/runtime/job.hpp"
#include "bench/runtime/placement.hpp"

namespace gpuaccept::runtime {

/// The CPUs that this process may run on now.
CpuSet current_cpus();

/// Binds this process to its share of the CPUs near the GPU at `pci_address`, out of those that the job may use.
/// If there are none, it gets all of the job's. Every rank calls this together.
void bind_near_gpu(Job& job, const std::string& pci_address);

/// How many threads this rank can keep busy without crowding its host's other ranks. Every rank calls this together.
int fair_thread_count(Job& job);

}  // namespace gpuaccept::runtime
