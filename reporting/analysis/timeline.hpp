#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "reporting/results/results.hpp"

// A run's steps and sensors on its one clock, thinned to what a chart can show. Each bin keeps its extremes over all
// ranks, so that one long step in a day of them is still there.

namespace gpuaccept::analysis {

class Envelope {
 public:
  struct Bin {
    float least = HUGE_VALF;
    float most = -HUGE_VALF;
    double sum = 0;
    double count = 0;
  };
  struct Extreme {
    float value;
    int rank = -1;
    double seconds = 0;
  };

  Envelope(double span_seconds, std::size_t bins)
      : bins_(bins), bin_seconds_(span_seconds / static_cast<double>(bins)) {}

  /// A value that held from `start` to `end`. NaN is left out.
  void add(double start, double end, float value, int rank) { include(start, end, value, rank, 1); }
  /// One that was reached in that time, and is no part of the mean.
  void add_peak(double start, double end, float value, int rank) { include(start, end, value, rank, 0); }

  const std::vector<Bin>& bins() const { return bins_; }
  double bin_seconds() const { return bin_seconds_; }
  bool empty() const { return highest_.rank < 0; }
  const Extreme& highest() const { return highest_; }
  const Extreme& lowest() const { return lowest_; }

 private:
  void include(double start, double end, float value, int rank, double weight);

  std::vector<Bin> bins_;
  double bin_seconds_;
  Extreme highest_{-HUGE_VALF};
  Extreme lowest_{HUGE_VALF};
};

struct TestSpan {
  std::string name;
  double start_seconds = 0;
  double end_seconds = 0;
};

struct Timeline {
  double seconds = 0;
  std::vector<TestSpan> tests;
  Envelope step_seconds;
  Envelope temperature_c;
  Envelope sm_clock_mhz;
  Envelope power_w;
};

Timeline timeline_of(const Results& results, std::size_t bins);

}  // namespace gpuaccept::analysis
