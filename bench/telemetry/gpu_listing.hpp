#pragma once

#include <string>
#include <vector>

#include "reporting/results/inventory.hpp"

namespace gpuaccept::telemetry {

struct GpuListing {
  bool answered = false;
  std::string problem;  ///< why NVML did not answer, or left a GPU out
  std::string driver;
  int cuda_version = 0;  ///< the newest that the driver runs, as in 12040
  std::vector<GpuInventory> gpus;
};

/// Every GPU that NVML shows this process. It may block for good if a GPU or its driver has hung.
GpuListing list_gpus();

}  // namespace gpuaccept::telemetry
