#include "reporting/analysis/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace gpuaccept::analysis {
namespace {

/// A normal distribution's quartiles lie this many standard deviations from its median.
constexpr double quartile_deviations = 0.6745;

/// Taken from the faster half alone, so that slow parts cannot widen the spread that would excuse them.
double healthy_spread(std::span<const Rate> sorted) {
  constexpr std::size_t least_parts = 8;
  if (sorted.size() < least_parts) return 0;
  const double middle = sorted[sorted.size() / 2].value;
  const double deviation = (sorted[sorted.size() * 3 / 4].value / middle - 1) / quartile_deviations;
  // The least of n normal values lies about sqrt(2 ln n) deviations out. With this margin, about one fleet in a
  // thousand has a part that lies further: 3.5 deviations for 8 parts, and 5 for 4,096.
  constexpr double margin = 64;
  return deviation * std::sqrt(2 * std::log(margin * static_cast<double>(sorted.size())));
}

/// The fast group, if there is one; else all the parts.
std::span<const Rate> pace_setters(std::span<const Rate> sorted, double least_lead) {
  constexpr std::size_t sizeable_share = 16;  // one part in this many
  const std::size_t count = sorted.size();
  const double middle = sorted[count / 2].value;
  const double front = sorted[count - std::max<std::size_t>(1, count / sizeable_share)].value;
  const auto fast = std::ranges::upper_bound(sorted, (middle + front) / 2, {}, &Rate::value);
  // The fast group may reach into the upper quartile, and the slow one may be uneven, so the narrower side counts.
  const double quartile = std::min(sorted[count * 3 / 4].value - middle, middle - sorted[count / 4].value);
  // A few parts are more easily ahead by chance.
  const double needed = sorted.end() - fast < 4 ? 2 * least_lead : least_lead;
  const bool leads = 1 - middle / front >= needed && front - middle > 4 * quartile / quartile_deviations;
  return leads ? std::span(fast, sorted.end()) : sorted;
}

}  // namespace

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double median(std::vector<double> values) {
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::nth_element(values.begin(), middle, values.end());
  if (values.size() % 2 == 1) return *middle;
  return (*std::max_element(values.begin(), middle) + *middle) / 2;
}

double relative_range(std::span<const double> values) {
  const auto [least, most] = std::ranges::minmax(values);
  return (most - least) / mean(values);
}

double relative_deviation(std::span<const double> values) {
  const double centre = mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - centre) * (value - centre);
  return std::sqrt(squares / static_cast<double>(values.size())) / centre;
}

Rate typical_rate(std::span<const double> samples) {
  std::vector<double> values(samples.begin(), samples.end());
  const double middle = median(values);
  for (double& value : values) value = std::abs(value - middle);
  const double deviation = median(std::move(values)) / quartile_deviations;
  return {middle, median_inefficiency * deviation / std::sqrt(static_cast<double>(samples.size())) / middle};
}

std::vector<PeerComparison> compare_with_peers(std::span<const Rate> rates, double least_lead) {
  std::vector<Rate> all(rates.begin(), rates.end());
  std::ranges::sort(all, {}, &Rate::value);
  const std::span<const Rate> sorted = pace_setters(all, least_lead);
  const double spread = healthy_spread(sorted);
  const std::size_t others = sorted.size() - 1;
  std::vector<PeerComparison> comparisons;
  comparisons.reserve(rates.size());
  for (const Rate& rate : rates) {
    // Leaving out a part at or below the middle moves the middle up by one.
    const Rate& peers = sorted[others / 2 + (others > 0 && rate.value <= sorted[others / 2].value ? 1 : 0)];
    const double ratio = rate.value / peers.value;
    const double peers_error = peers.relative_error / std::sqrt(std::max(1.0, static_cast<double>(others)));
    comparisons.push_back({peers.value, 1 - ratio, 3 * ratio * std::hypot(rate.relative_error, peers_error), spread});
  }
  return comparisons;
}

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
  // Many parts' scatter shows the day's noise. A fleet that is half slow would excuse itself, hence the cap.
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
