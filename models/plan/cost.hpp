#pragma once

#include <limits>
#include <string>
#include <vector>

#include "models/graph/op_traits.hpp"
#include "models/plan/program.hpp"

namespace gpuaccept::models {

/// A device's limits: its datasheet's for a roofline, or what it sustains for an estimate. The defaults are no limits.
struct Peaks {
  double flops_per_second = std::numeric_limits<double>::infinity();
  double bytes_per_second = std::numeric_limits<double>::infinity();
  double fp8_flops_per_second = flops_per_second;
  double attention_share = 1;  ///< of `flops_per_second`, that fused attention reaches

  /// The longer of the time that the op's products and its memory traffic need.
  double least_seconds(const OpTraits& op) const;
};

struct Cost {
  std::string kind;
  Index flops = 0;
  Index bytes = 0;  ///< every pass's reads and writes, as if there were no cache
  Index launches = 0;
  double roofline_seconds = 0;  ///< with each op at the peaks, one after another
};

struct StepCost {
  std::vector<Cost> by_kind;  ///< in the order of first use
  Cost total;
  std::vector<Index> bucket_bytes;  ///< of each all-reduce and reduce-scatter
  Index gathered_bytes = 0;
  Index all_to_all_bytes = 0;
};

StepCost count_cost(const Program& program, const Peaks& peaks = {});

// A model of how much of the collectives the computing hides. It measures nothing, and no verdict uses it.

/// Hosts of eight GPUs on NVLink, with a network adapter for each GPU.
struct Cluster {
  static constexpr int gpus_per_host = 8;

  int gpus = 1;
  double bus_bytes_per_second = 0;  ///< of a ring through them all, with large messages

  double seconds_of(const CollectiveOp& op) const;
};

/// The step's schedule replayed with every op at its roofline. Slower ops would hide more, so this errs on the high
/// side; it errs on the low side in that the lanes never compete for the GPU.
struct ModelledStep {
  double alone_seconds = 0;  ///< with no collectives
  double together_seconds = 0;

  double exposed_seconds() const { return together_seconds - alone_seconds; }
  double exposed_share() const { return exposed_seconds() / together_seconds; }
};

ModelledStep model_step(const Program& program, const Peaks& peaks, const Cluster& cluster);

}  // namespace gpuaccept::models
