#pragma once

#include <vector>

#include "reporting/results/part_result.hpp"

// The one grader. A live run asks it what to measure again, and the rules ask it for each row's status.

namespace gpuaccept {

/// Values this close to a limit are on it: 0.88 x 0.95 must equal 0.836, whichever way the arithmetic rounds.
inline constexpr double rounding_error = 1e-9;

/// Which values cross a limit.
enum class Crossed { below, at_or_below, at_or_above, above };

/// What a value earns by crossing a limit.
struct Effect {
  Status status;
  Crossed when;
};

inline constexpr Effect fails_below{Status::fail, Crossed::below};
inline constexpr Effect fails_from{Status::fail, Crossed::at_or_above};
inline constexpr Effect fails_above{Status::fail, Crossed::above};
inline constexpr Effect warns_below{Status::warn, Crossed::below};
inline constexpr Effect warns_up_to{Status::warn, Crossed::at_or_below};
inline constexpr Effect warns_from{Status::warn, Crossed::at_or_above};
inline constexpr Effect warns_above{Status::warn, Crossed::above};

/// A limit as it is in force.
struct Threshold {
  Effect effect;
  double value;
  Source source;

  bool crossed_by(double measured) const;
};

/// The failing ones come first.
using Thresholds = std::vector<Threshold>;

bool crosses_any(const Thresholds& thresholds, double value);
/// By the first threshold that the value crosses; a pass if it crosses none.
Status status_earned(const Thresholds& thresholds, double value);

/// Sets a row's value, status and threshold by the first threshold that the value crosses. A value that crosses none
/// passes, and shows the last.
void grade(PartResult& row, double value, const Thresholds& thresholds);

}  // namespace gpuaccept
