#pragma once

#include <string>
#include <vector>

#include "bench/telemetry/host_files.hpp"

// A host's CPUs, memory, disks and the settings that cost speed, by sysfs.
namespace gpuaccept::telemetry {

struct NumaNode {
  int number = 0;
  std::string cpus;  ///< "0-55,112-167"
  OptionalCount bytes;
  OptionalCount free_bytes;
  OptionalCount idle_cache_bytes;  ///< the page cache that Linux would give up first
};

/// Those that have CPUs. The others hold the memory of a GPU beside a Grace CPU, or of an expansion card.
std::vector<NumaNode> numa_nodes_with_cpus(const HostFiles& files);

/// Sets the CPU, its governor, the memory, NUMA balancing, the IOMMU and ACS. The GPUs and ports must be set already.
void describe_settings(const HostFiles& files, HostInventory& host);

std::vector<Disk> local_disks(const HostFiles& files);

}  // namespace gpuaccept::telemetry
