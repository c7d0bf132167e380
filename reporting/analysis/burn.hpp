#pragma once

#include <cmath>
#include <vector>

#include "reporting/results/results.hpp"

namespace gpuaccept::analysis {

/// How long the run had burned by a time on its clock. A turn counts for its planned length at most, so that two runs
/// of one plan have burned equally long.
double burned_seconds(const Results& results, double until_seconds = HUGE_VAL);

/// What a GPU drew during the burn.
struct BurnPower {
  int rank = 0;
  double mean_w = 0;
  double limit_w = 0;

  double share() const { return mean_w / limit_w; }
};

/// From the lowest share. It leaves out a GPU whose limit is unknown, or that has no reading inside a turn.
std::vector<BurnPower> burn_powers(const Results& results);

}  // namespace gpuaccept::analysis
