#pragma once

#include <span>
#include <vector>

// Every function needs at least one value, and no NaN.

namespace gpuaccept::analysis {

double mean(std::span<const double> values);
double median(std::vector<double> values);
/// (max - min) / mean.
double relative_range(std::span<const double> values);
/// The population's standard deviation / its mean.
double relative_deviation(std::span<const double> values);

}  // namespace gpuaccept::analysis
