#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <vector>

// Every function needs at least one value, and no NaN.

namespace gpuaccept::analysis {

double mean(std::span<const double> values);
double median(std::vector<double> values);
/// A step is late when it takes this many times as long as its median. It belongs to the format of the results, and is
/// no key of the policy: a long test keeps only the steps that were late by it.
inline constexpr double late_factor = 1.5;

/// (max - min) / mean.
double relative_range(std::span<const double> values);
/// The population's standard deviation / its mean.
double relative_deviation(std::span<const double> values);

// Robust comparison of like parts, be they GPUs, hosts or links. Everything here is a rate: more is better.

/// What a part sustains, and how well its samples tell that.
struct Rate {
  double value = 0;
  double relative_error = 0;  ///< one standard error / value
  /// One standard deviation / value, from one measurement of this part to the next. Nothing if it was measured once.
  std::optional<double> scatter;
};

/// A median's standard error against a mean's, for normal values.
inline constexpr double median_inefficiency = 1.2533;

/// The samples' median, with an error from their median absolute deviation. Needs at least one, and all above 0.
Rate typical_rate(std::span<const double> samples);

/// The best of a part's measurements, and how they scatter. Needs at least one, and all above 0.
Rate best_of_repeats(std::span<const double> repeats);

/// When faster parts become the reference for the rest. The policy's section `peers` explains each number.
struct PeerRules {
  double least_fast_parts = 3;
  double least_fast_share = 0.25;
  double agree_within = 0.05;
  double least_parts_for_spread = 8;
  double share_of_lead = 0.5;
  double spread_margin = 64;
  double standard_errors = 3;
  double lead_factor_of_a_few = 2;
  double least_lead = INFINITY;  ///< the shortfall from which a part warns; a smaller gap does not matter
};

/// One part among its peers. Shortfalls are fractions of `peers_rate`.
struct PeerComparison {
  double peers_rate = 0;
  double shortfall = 0;  ///< negative for a part that is faster
  double noise = 0;      ///< the shortfall that the samples' scatter could explain
  double spread = 0;     ///< the shortfall that the slowest of this many healthy parts could have; it excuses a warning
  double scatter = 0;    ///< the shortfall that an erratic test gives healthy parts; it excuses a failure too
};

/// What a healthy part reaches, among some like parts.
struct PeerGroupRate {
  /// The median of a fast group that meets the PeerRules. Without one, the median of all: the faster of the middle two,
  /// so that a slow half still shows.
  Rate rate;
  double spread = 0;           ///< as in PeerComparison; 0 for few parts
  double scatter = 0;          ///< as in PeerComparison; 0 unless it is past the warning limit
  double standard_errors = 0;  ///< of the PeerRules

  // In these two cases nobody can be blamed, and yet the parts are not shown to be sound.

  /// The positions of parts that are far ahead, and too few to be the reference. They were lucky, or the rest are slow.
  std::vector<std::size_t> faster_few;
  double faster_rate = 0;            ///< their median
  bool scatter_hides_a_gap = false;  ///< parts differ by the warning limit or more, but so do healthy ones in this test

  bool is_in_doubt() const { return !faster_few.empty() || scatter_hides_a_gap; }
  PeerComparison compare(const Rate& part) const;
};

/// The one definition of a part's peers. Needs at least one rate.
PeerGroupRate find_peers(std::span<const Rate> rates, const PeerRules& rules);

// Which of some like parts changed their rate between two runs, by more than noise.

struct RatePair {
  Rate before;
  Rate after;
};

struct Shift {
  double change = 0;  ///< after / before - 1
  double noise = 0;   ///< the largest change that would have been put down to noise
};

struct Shifts {
  std::optional<Shift> common;                       ///< the median's, when most parts moved together
  std::vector<std::pair<std::size_t, Shift>> apart;  ///< by position: those that moved otherwise than the rest
};

/// `least_change` stands for what differs from day to day, of which one run's samples show nothing.
Shifts find_shifts(std::span<const RatePair> parts, double least_change);

}  // namespace gpuaccept::analysis
