#pragma once

#include <string>
#include <vector>

#include "bench/plans/plan.hpp"

namespace gpuaccept::plans {

struct LadderRow {
  Span span;
  std::string model;
  std::string workload;  ///< equal for rows that train the same thing
  bool soak = false;
};

/// One test, or a row that the allocation cannot run.
struct LadderStep {
  std::size_t row = 0;
  std::string name;                      ///< "resnet50-32", and unique
  std::string description;               ///< "resnet50 on 4 nodes"
  std::vector<std::vector<int>> groups;  ///< of ranks: disjoint, and of one size
  std::string unfit;                     ///< why there are no groups
};

/// Fits the rows to an allocation, given each rank's host. Every rank that a row could use is in one of its tests, and
/// a model whose row is too large gets a test on the whole allocation.
std::vector<LadderStep> fit_ladder(const std::vector<LadderRow>& rows, const std::vector<std::string>& hosts);

}  // namespace gpuaccept::plans
