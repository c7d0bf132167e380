#include "reporting/criteria/limits.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace gpuaccept::acceptance {

bool Threshold::crossed_by(double measured) const {
  const Crossed when = effect.when;
  if (std::abs(measured - value) <= rounding_error) return when == Crossed::at_or_below || when == Crossed::at_or_above;
  return when == Crossed::below || when == Crossed::at_or_below ? measured < value : measured > value;
}

bool crosses_any(const Thresholds& thresholds, double value) {
  return std::ranges::any_of(thresholds, [&](const Threshold& each) { return each.crossed_by(value); });
}

void grade(Check& check, double value, const Thresholds& thresholds) {
  if (!std::isfinite(value)) {
    check.status = Status::not_measured;  // NaN crosses no limit, and must not pass for that
    return;
  }
  const auto crossed = std::ranges::find_if(thresholds, [&](const Threshold& each) { return each.crossed_by(value); });
  const Threshold& shown = crossed == thresholds.end() ? thresholds.back() : *crossed;
  constexpr std::array good_values_are{">=", ">", "<", "<="};
  check.status = crossed == thresholds.end() ? Status::pass : shown.effect.status;
  check.value = value;
  check.threshold = shown.value;
  check.comparison = good_values_are.at(static_cast<std::size_t>(shown.effect.when));
  check.source = shown.source;
}

}  // namespace gpuaccept::acceptance
