#include "reporting/analysis/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace gpuaccept::analysis {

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

}  // namespace gpuaccept::analysis
