#pragma once

#include <limits>

#include "bench/runtime/device.hpp"
#include "models/backend/burn_kernels.hpp"

// The burn loads the tensor cores, the memory, the host link and the network at once, and checks every result.
// docs/burn.md describes it.
namespace gpuaccept::burn {

/// All but `most_pattern_bytes` is the same on every rank.
struct TurnSpec {
  double seconds = 0;  ///< however few, a turn goes through every format, range of values and memory pattern
  bool tiny = false;   ///< CPUs, and GPUs with little memory to spare, get a tiny burn anyway
  bool host_copies = true;
  models::Index spare_bytes = 0;  ///< of the rank that has the least
  models::Index most_pattern_bytes = std::numeric_limits<models::Index>::max();
  std::function<void()> after_wrong_result;  ///< on every rank, with the device idle, and at most once
};

/// Every rank calls this together, and rank 0 adds to the results. It frees all that it takes.
/// The device's communicator, if it has one, must be the whole job's.
void run_turn(runtime::Job& job, const runtime::Device& device, models::BurnKernels& kernels,
              const std::vector<Rank>& ranks, const TurnSpec& spec, runtime::SharedResults& results);

}  // namespace gpuaccept::burn
