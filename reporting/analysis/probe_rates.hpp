#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "reporting/analysis/gpu_activity.hpp"
#include "reporting/analysis/statistics.hpp"
#include "reporting/results/results.hpp"

namespace gpuaccept::analysis {

/// One rank's samples of one probe, in its `rate_units`.
struct Reading {
  Rate typical;
  double fastest = 0;
  int late = 0;     ///< samples
  double lost = 0;  ///< the share of the whole time that those added
};

/// By rank.
using Readings = std::map<int, Reading>;

/// All the rounds of one probe: before any training, or else with the `test` that it belongs to or followed.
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

  bool is_solo_step() const { return kind->name == probe::solo_step; }
  /// "bf16 GEMM when hot"
  std::string title() const { return kind->title + (test.empty() || is_solo_step() ? "" : " when hot"); }
};

/// A rank that copied to several peers is read by the best of them: one bad GPU slows a copy of each of the others.
/// With `only_test`, just that test's measures; or, if it is empty, just those before any training. A sample is late
/// when it takes `late_from` times as long as its rank's median.
std::vector<Measure> measures_of(const Results& results, const std::optional<std::string>& only_test = {},
                                 double late_from = late_factor);
/// Of those, only the solo steps that belong to one test.
std::vector<Measure> solo_steps_of(const Results& results, const std::string& test);

/// The readings of a measure's first recheck, without those of the later ones.
Readings first_recheck_of(const Results& results, const Measure& measure);

struct Cause {
  std::string seen;  ///< "thermally throttled"; empty when the telemetry shows none
  std::string advice;
  bool is_fault = true;  ///< a lower clock is not: under a power limit, that is how healthy GPUs differ
};

/// Why GPUs were slow in one measure, as far as the run's telemetry tells.
class Causes {
 public:
  Causes(const Results& results, const Measure& measure, const SensorRules& rules)
      : results_(results), measure_(measure), rules_(rules) {}

  Cause of(int rank);

 private:
  struct Symptom;
  Cause first_symptom(int rank, const std::vector<Symptom>& symptoms);
  Cause in_host_link(int rank);
  Cause in_clocks(int rank);

  const Results& results_;
  const Measure& measure_;
  SensorRules rules_;
  /// Sorted, by symptom and GPU model. To gather them reads every GPU's telemetry.
  std::map<std::pair<std::string_view, std::string>, std::vector<double>> readings_;
};

}  // namespace gpuaccept::analysis
