#pragma once

#include <span>
#include <vector>

// Robust comparison of like parts, be they GPUs, hosts or links. Everything here is a rate: more is better.

namespace gpuaccept::analysis {

/// What a part sustains, and how well its samples tell that.
struct Rate {
  double value = 0;
  double relative_error = 0;  ///< one standard error / value
};

/// A median's standard error against a mean's, for normal values.
inline constexpr double median_inefficiency = 1.2533;

/// The samples' median, with an error from their median absolute deviation. Needs at least one, and all above 0.
Rate typical_rate(std::span<const double> samples);

/// One part among its peers. Shortfalls are fractions of `peers_rate`.
struct PeerComparison {
  double peers_rate = 0;  ///< the others' median; the faster of the middle two, so that a slow half still shows
  double shortfall = 0;   ///< negative for a part that is faster
  double noise = 0;       ///< the shortfall that the samples' scatter could explain: three standard errors
  double spread = 0;      ///< the shortfall that the slowest of this many healthy parts could have; 0 for fewer than 8
};

/// One comparison for each rate. Needs at least two.
std::vector<PeerComparison> compare_with_peers(std::span<const Rate> rates);

}  // namespace gpuaccept::analysis
