#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "reporting/results/verdict.hpp"

namespace gpuaccept::acceptance {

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

/// It sets the range of a policy's value: 0 to 2 for a fraction, a whole number for a count or MiB, and so on.
enum class Unit { fraction, count, mib, celsius, gbps, on_off };

/// A number that a rule declares, and a site's policy may change.
struct Limit {
  std::string_view key;  ///< "stability.fail_above"
  double built_in;
  Unit unit;
  Source source;
  std::optional<Effect> effect;  ///< none for a number that only enters a formula. inf turns an upper limit off
  std::string_view comment;      ///< `gpuaccept policy` prints it above the key
};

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

/// Sets a check's value, status and threshold by the first threshold that the value crosses. A value that crosses none
/// passes, and shows the last.
void grade(Check& check, double value, const Thresholds& thresholds);

}  // namespace gpuaccept::acceptance
