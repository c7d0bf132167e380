#pragma once

#include <filesystem>
#include <vector>

#include "reporting/results/fabric.hpp"

namespace gpuaccept::fabric {

/// The active RDMA port in `root`/sys that shares most of its way to the CPU with the GPU, and the fastest of several.
/// NCCL chooses much the same way, unless it is told otherwise.
Adapter nearest_adapter(const std::filesystem::path& root, const std::string& gpu_pci_address);

/// Every RDMA port's error counters, as `before`, and with no host. What cannot be read is left out.
std::vector<PortCounter> read_error_counters(const std::filesystem::path& root);

}  // namespace gpuaccept::fabric
