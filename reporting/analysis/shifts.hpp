#pragma once

#include <optional>
#include <span>
#include <vector>

#include "reporting/analysis/outliers.hpp"

// Which of some like parts changed their rate between two runs, by more than noise.

namespace gpuaccept::analysis {

struct RatePair {
  Rate before;
  Rate after;
};

struct Shift {
  double change = 0;  ///< after / before - 1
  double noise = 0;   ///< the largest change that would have been put down to noise
};

struct Shifts {
  std::optional<Shift> common;                       ///< the median's, when most parts moved together
  std::vector<std::pair<std::size_t, Shift>> apart;  ///< by position: those that moved otherwise than the rest
};

/// `least_change` stands for what differs from day to day, of which one run's samples show nothing.
Shifts find_shifts(std::span<const RatePair> parts, double least_change);

}  // namespace gpuaccept::analysis
