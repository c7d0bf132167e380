#pragma once

#include <cstdint>
#include <vector>

#include "reporting/results/verdict.hpp"

// Fleets of imaginary GPUs, put through the real choice of rechecks and the real verdict.

namespace gpuaccept::testing {

/// Each part has a speed of its own in every GPU.
struct SlowPart {
  GpuPart part = GpuPart::compute;
  double shortfall = 0;
};

struct GpuFleet {
  int gpus = 512;
  std::vector<SlowPart> faults;  ///< each on another GPU
  double spread = 0.01;          ///< the standard deviation between GPUs
  double noise = 0.02;           ///< and between one GPU's samples
};

struct GpuFleetTally {
  int all_found = 0;        ///< fleets in which `straggler` named every faulty GPU
  int all_failed = 0;       ///< and also failed
  int healthy_accused = 0;  ///< fleets in which it named a healthy one
  int unsettled = 0;        ///< fleets in which it was not_measured
};

GpuFleetTally simulate_gpu_fleets(const GpuFleet& fleet, int fleets, std::uint64_t seed);

}  // namespace gpuaccept::testing
