#include "reporting/analysis/threshold.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace gpuaccept {
namespace {

Thresholds::const_iterator first_crossed(const Thresholds& thresholds, double value) {
  return std::ranges::find_if(thresholds, [&](const Threshold& each) { return each.crossed_by(value); });
}

}  // namespace

bool Threshold::crossed_by(double measured) const {
  const Crossed when = effect.when;
  if (std::abs(measured - value) <= rounding_error) return when == Crossed::at_or_below || when == Crossed::at_or_above;
  return when == Crossed::below || when == Crossed::at_or_below ? measured < value : measured > value;
}

bool crosses_any(const Thresholds& thresholds, double value) {
  return first_crossed(thresholds, value) != thresholds.end();
}

Status status_earned(const Thresholds& thresholds, double value) {
  if (!std::isfinite(value)) return Status::not_measured;  // NaN crosses no limit, and must not pass for that
  const auto crossed = first_crossed(thresholds, value);
  return crossed == thresholds.end() ? Status::pass : crossed->effect.status;
}

void grade(PartResult& row, double value, const Thresholds& thresholds) {
  row.status = status_earned(thresholds, value);
  if (row.status == Status::not_measured) return;
  const Threshold& shown = row.status == Status::pass ? thresholds.back() : *first_crossed(thresholds, value);
  constexpr std::array good_values_are{">=", ">", "<", "<="};
  row.value = value;
  row.threshold = shown.value;
  row.comparison = good_values_are.at(static_cast<std::size_t>(shown.effect.when));
  row.source = shown.source;
}

}  // namespace gpuaccept
