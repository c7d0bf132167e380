#include "reporting/criteria/limits.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace gpuaccept::acceptance {

bool Limit::crossed_by(double value) const {
  if (std::abs(value - threshold) <= rounding_error)
    return when == Crossed::at_or_below || when == Crossed::at_or_above;
  return when == Crossed::below || when == Crossed::at_or_below ? value < threshold : value > threshold;
}

Limit limit(const Policy& policy, const std::string& key, Status status, Crossed when) {
  return {status, when, policy.number(key), policy.source(key)};
}

void grade(Check& check, double value, const std::vector<Limit>& limits) {
  if (!std::isfinite(value)) {
    check.status = Status::not_measured;  // NaN crosses no limit, and must not pass for that
    return;
  }
  const auto crossed = std::ranges::find_if(limits, [&](const Limit& each) { return each.crossed_by(value); });
  const Limit& shown = crossed == limits.end() ? limits.back() : *crossed;
  constexpr std::array good_values_are{">=", ">", "<", "<="};
  check.status = crossed == limits.end() ? Status::pass : shown.status;
  check.value = value;
  check.threshold = shown.threshold;
  check.comparison = good_values_are.at(static_cast<std::size_t>(shown.when));
  check.source = shown.source;
}

}  // namespace gpuaccept::acceptance
