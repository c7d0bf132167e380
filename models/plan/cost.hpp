#pragma once

#include <limits>
#include <string>
#include <vector>

#include "models/graph/op_traits.hpp"
#include "models/plan/program.hpp"

namespace gpuaccept::models {

/// A device's limits, for a roofline. The defaults are no limits.
struct Peaks {
  double flops_per_second = std::numeric_limits<double>::infinity();
  double bytes_per_second = std::numeric_limits<double>::infinity();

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
  std::vector<Index> bucket_bytes;
};

StepCost count_cost(const Program& program, const Peaks& peaks = {});

}  // namespace gpuaccept::models
