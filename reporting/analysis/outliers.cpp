#include <algorithm>
#include <cmath>

#include "reporting/analysis/statistics.hpp"

namespace gpuaccept::analysis {
namespace {

/// A normal distribution's quartiles lie this many standard deviations from its median.
constexpr double quartile_deviations = 0.6745;

/// Taken from the faster half alone, so that slow parts cannot widen the spread that would excuse them.
double healthy_spread(const std::vector<Rate>& sorted) {
  constexpr std::size_t least_parts = 8;
  if (sorted.size() < least_parts) return 0;
  const double middle = sorted[sorted.size() / 2].value;
  const double deviation = (sorted[sorted.size() * 3 / 4].value / middle - 1) / quartile_deviations;
  // The least of n normal values lies about sqrt(2 ln n) deviations out. With this margin, about one fleet in a
  // thousand has a part that lies further: 3.5 deviations for 8 parts, and 5 for 4,096.
  constexpr double margin = 64;
  return deviation * std::sqrt(2 * std::log(margin * static_cast<double>(sorted.size())));
}

}  // namespace

Rate typical_rate(std::span<const double> samples) {
  std::vector<double> values(samples.begin(), samples.end());
  const double middle = median(values);
  for (double& value : values) value = std::abs(value - middle);
  const double deviation = median(std::move(values)) / quartile_deviations;
  return {middle, median_inefficiency * deviation / std::sqrt(static_cast<double>(samples.size())) / middle};
}

std::vector<PeerComparison> compare_with_peers(std::span<const Rate> rates) {
  std::vector<Rate> sorted(rates.begin(), rates.end());
  std::ranges::sort(sorted, {}, &Rate::value);
  const double spread = healthy_spread(sorted);
  const std::size_t others = sorted.size() - 1;
  std::vector<PeerComparison> comparisons;
  comparisons.reserve(rates.size());
  for (const Rate& rate : rates) {
    // Leaving out a part at or below the middle moves the middle up by one.
    const Rate& peers = sorted[others / 2 + (rate.value <= sorted[others / 2].value ? 1 : 0)];
    const double ratio = rate.value / peers.value;
    const double peers_error = peers.relative_error / std::sqrt(static_cast<double>(others));
    comparisons.push_back({peers.value, 1 - ratio, 3 * ratio * std::hypot(rate.relative_error, peers_error), spread});
  }
  return comparisons;
}

}  // namespace gpuaccept::analysis
