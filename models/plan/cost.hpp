#pragma once

#include <string>
#include <vector>

#include "models/plan/program.hpp"

namespace gpuaccept::models {

struct Cost {
  std::string kind;
  Index flops = 0;
  Index bytes = 0;  ///< every pass's reads and writes, as if there were no cache
  Index launches = 0;
};

struct StepCost {
  std::vector<Cost> by_kind;  ///< in the order of first use
  Cost total;
  std::vector<Index> bucket_bytes;
};

StepCost count_cost(const Program& program);

}  // namespace gpuaccept::models
