#include <algorithm>
#include <cmath>

#include "reporting/analysis/statistics.hpp"

namespace gpuaccept::analysis {

Shifts find_shifts(std::span<const RatePair> parts, double least_change) {
  Shifts shifts;
  if (parts.empty()) return shifts;
  std::vector<double> ratios;
  std::vector<double> errors;
  for (const auto& [before, after] : parts) {
    ratios.push_back(after.value / before.value);
    errors.push_back(std::hypot(before.relative_error, after.relative_error));
  }
  const auto count = static_cast<double>(parts.size());
  const double middle = median(ratios);
  const double common_noise = std::max(least_change, 3 * median(errors) / std::sqrt(count));
  const auto with_the_middle = [&](double ratio) {
    return (ratio - 1) * std::copysign(1, middle - 1) > common_noise / 2;
  };
  if (parts.size() > 1 && std::abs(middle - 1) > common_noise &&
      static_cast<double>(std::ranges::count_if(ratios, with_the_middle)) >= 0.75 * count) {
    shifts.common = {middle - 1, common_noise};
  }

  // The furthest of n normal values lies about sqrt(2 ln n) deviations out; the margin is for a dozen measures at once.
  const double deviations = std::sqrt(2 * std::log(1024 * count));
  // Among many parts, their scatter shows the day's noise. A fleet that is half slow would excuse itself, hence the
  // cap.
  constexpr std::size_t least_parts = 8;
  constexpr double most_excused = 0.10;
  const double scatter =
      parts.size() < least_parts ? 0 : typical_rate(ratios).relative_error * std::sqrt(count) / median_inefficiency;
  const double expected = shifts.common ? middle : 1;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    const double ratio = ratios[part] / expected;
    const double noise = std::max(
        {least_change, deviations * errors[part] * std::min(ratio, 1.0), std::min(deviations * scatter, most_excused)});
    if (std::abs(ratio - 1) > noise) shifts.apart.push_back({part, {ratios[part] - 1, noise}});
  }
  return shifts;
}

}  // namespace gpuaccept::analysis
