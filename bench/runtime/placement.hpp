#pragma once

#include <set>
#include <string>
#include <vector>

#include "bench/runtime/job.hpp"

// Which GPU and which CPUs a rank takes.

namespace gpuaccept::runtime {

// Which GPU and which CPUs a rank takes. These decide; they read and change nothing.

/// `visible` holds, for each of a host's ranks, the UUIDs of the GPUs that it can see. Ranks that see the same GPUs
/// take them in turn. That is the local rank where all see all, and device 0 where each is shown only its own. With
/// more ranks than GPUs some will share one, which `gpu_present` then reports.
std::size_t choose_gpu(const std::vector<std::vector<std::string>>& visible, std::size_t local_rank);

using CpuSet = std::set<int>;

/// "0-3,8", as Linux writes it; libvirt may add ",^2". Text that is no such list gives the empty set.
CpuSet parse_cpu_list(const std::string& text);
std::string cpu_list_text(const CpuSet& cpus);

/// `cores` holds each core's hardware threads, and `near_gpu` the CPUs near each of the host's ranks' GPUs. Ranks with
/// the same neighbourhood split its usable cores evenly. Empty if the job may use none of them.
CpuSet choose_cpus(const std::vector<CpuSet>& cores, const CpuSet& usable, const std::vector<CpuSet>& near_gpu,
                   std::size_t local_rank);

// Those above only decide. These read the machine, and act on it.

/// The CPUs that this process may run on now.
CpuSet current_cpus();

/// Binds this process to its share of the CPUs near the GPU at `pci_address`, out of those that the job may use.
/// If there are none, it gets all of the job's. Every rank calls this together.
void bind_near_gpu(Job& job, const std::string& pci_address);

/// How many threads this rank can keep busy without crowding its host's other ranks. Every rank calls this together.
int fair_thread_count(Job& job);

}  // namespace gpuaccept::runtime
