#pragma once

#include <string>
#include <vector>

#include "reporting/criteria/policy.hpp"
#include "reporting/results/verdict.hpp"

namespace gpuaccept::acceptance {

/// Values this close to a limit are on it: 0.88 x 0.95 must equal 0.836, whichever way the arithmetic rounds.
inline constexpr double rounding_error = 1e-9;

/// Which values cross a limit.
enum class Crossed { below, at_or_below, at_or_above, above };

struct Limit {
  Status status;  ///< what crossing it earns
  Crossed when;
  double threshold;
  Source source;

  bool crossed_by(double value) const;
};

Limit limit(const Policy& policy, const std::string& key, Status status, Crossed when);

/// Sets a check's value, status and threshold by the first limit that the value crosses; give the failing ones first.
/// A value that crosses none passes, and shows the last.
void grade(Check& check, double value, const std::vector<Limit>& limits);

}  // namespace gpuaccept::acceptance
