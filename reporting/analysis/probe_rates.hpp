#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "reporting/analysis/statistics.hpp"
#include "reporting/results/results.hpp"

namespace gpuaccept::analysis {

/// One rank's samples of one probe, in its `rate_units`.
struct Reading {
  Rate typical;
  double fastest = 0;
};

/// By rank.
using Readings = std::map<int, Reading>;

/// All the rounds of one probe, or of one test's solo step.
struct Measure {
  const ProbeKind* kind = nullptr;  ///< may point into the results, so two files' kinds are matched by name
  std::string test;
  std::string size;
  Readings first;
  Readings recheck;  ///< of all the rechecks' samples together
  int rechecks = 0;
  std::vector<int> untimed;  ///< ranks that took part in the first round, and have no time from it
  double start_seconds = 0;  ///< of the latest round, on the run's clock
  double end_seconds = 0;
};

/// A rank that copied to several peers is read by the best of them: one bad GPU slows a copy of each of the others.
/// With `only_test`, just that test's solo step; or, if it is empty, just the other probes.
std::vector<Measure> measures_of(const Results& results, const std::optional<std::string>& only_test = {});

struct Cause {
  std::string seen;  ///< "thermally throttled"; empty when the telemetry shows none
  std::string advice;
};

/// Why this rank's GPU was slow in this measure, as far as the run's telemetry tells.
Cause cause_of_slowness(const Results& results, const Measure& measure, int rank);

}  // namespace gpuaccept::analysis
