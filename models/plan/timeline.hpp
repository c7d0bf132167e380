#pragma once

#include "models/plan/cost.hpp"

// A model of how much of the all-reduces backward hides. It measures nothing, and no verdict uses it.
namespace gpuaccept::models {

/// Hosts of eight GPUs on NVLink, with a network adapter for each GPU.
struct Cluster {
  int gpus = 1;
  double bus_bytes_per_second = 0;  ///< of a ring through them all, with large messages

  double all_reduce_seconds(Index bytes) const;
};

/// The step's schedule replayed with every op at its roofline. Slower ops would hide more, so this errs on the high
/// side; it errs on the low side in that the lanes never compete for the GPU.
struct ModelledStep {
  double alone_seconds = 0;  ///< with no all-reduces
  double together_seconds = 0;

  double exposed_seconds() const { return together_seconds - alone_seconds; }
  double exposed_share() const { return exposed_seconds() / together_seconds; }
};

ModelledStep model_step(const Program& program, const Peaks& peaks, const Cluster& cluster);

}  // namespace gpuaccept::models
