#pragma once

#include <functional>

#include "reporting/analysis/statistics.hpp"
#include "reporting/criteria/policy.hpp"
#include "reporting/rules/rule.hpp"
#include "reporting/text/lists.hpp"

// What rules share in making their rows.

namespace gpuaccept::acceptance {

inline constexpr Limit least_steps_for_trend{"step_drift.least_step_count",
                                             analysis::TrendRules{}.least_steps,
                                             Unit::count,
                                             Source::ours,
                                             std::nullopt,
                                             "A test with fewer steps shows neither drift nor jitter."};
inline constexpr Limit least_steps_for_own_drift{"step_drift.least_repeat_step_count",
                                                 analysis::TrendRules{}.least_steps_of_a_repeat,
                                                 Unit::count,
                                                 Source::ours,
                                                 std::nullopt,
                                                 "A repeat with this many steps is also judged by itself."};

inline constexpr Limit groups_alike{"scaling_efficiency.groups_alike_within",
                                    0.02,
                                    Unit::fraction,
                                    Source::ours,
                                    std::nullopt,
                                    "No host is drained for a group that is this close to the better groups. For the "
                                    "Transformer, the minimum then only warns if the collectives are sound."};

/// A part of any kind that these ranks stand for, with their hosts.
Part part_of_ranks(Part::Kind kind, const Results& results, const std::vector<int>& ranks, std::string name = "");
Part part_of_gpu(const Results& results, int rank);
Part part_of_host(const std::string& host);
Part part_of_group(const analysis::Performance& group);
/// For a part that falls short together with the rest of the fleet. Parts of one name are one culprit.
void blame_the_fleet(Part& part, std::string name);

/// Healthy parts differ, and that can excuse a warning. Only a test that scatters for every part excuses a failure.
bool stands_out(const analysis::PeerComparison& part, const Thresholds& thresholds);

/// The limits that a part which does not stand out has met: all of them, or only the failing one.
Thresholds excusing_the_spread(const Thresholds& thresholds, double shortfall);

/// Gives the advice to a row that warns or fails.
PartResult with_advice(PartResult row, std::string_view advice);

/// Gathers the rows of single GPUs. Those that pass become one row, which shows the GPU that is nearest to its limit.
class GpuGrades {
 public:
  /// `row` needs a `part` unless it passes. `rank` is -1 for a GPU of a table.
  void add(int rank, PartResult row);
  /// `detail` is that of the row of the GPUs that pass.
  Grades finish(std::string detail);

 private:
  Grades grades_;
  std::optional<PartResult> nearest_;
  std::vector<int> passed_;
};

inline constexpr std::string_view nvml_advice =
    "Check that nvidia-smi works inside the job. A container needs 'utility' in NVIDIA_DRIVER_CAPABILITIES.";

/// The `not_measured` row of a run that has no telemetry; nothing if it has some.
std::optional<PartResult> without_telemetry(const Results& results);

/// A row of a training test's speed, whose value is a fraction. On CPUs it only shows that value.
PartResult speed_row(PartResult row, bool on_gpu, const Policy& policy);

using GroupJudge = std::function<PartResult(const analysis::Performance&, const Case&)>;

/// Makes a Rule::of_test from a function that judges one group of GPUs. Each group that falls short gets a row.
decltype(Rule::of_test) for_each_group(const GroupJudge& judge_group);
/// The same for a function that needs each step's time, which a summary lacks.
decltype(Rule::of_test) for_each_group_with_steps(const GroupJudge& judge_group);

/// How long a run had trained by this time on its clock.
double seconds_trained_by(const Results& results, double time_seconds);

/// For Quantity::key: equal for two runs' tests that trained the same workload.
std::string key_of(const Workload& workload);

/// The temperature at which this model of GPU fails.
Threshold temperature_threshold(const Policy& policy, std::string_view gpu_name);

inline constexpr std::string_view delivery_advice =
    "Take the shortfall up with the vendor; or correct the order, if it is wrong.";

/// The part of `order` that holds each GPU to the order's rates for the probes.
Grades ordered_probe_rates(const Results& results, const Criteria& criteria);

// The part of `integrity` that compares the GPUs' results.

/// By replicas' weights, fingerprints, copies, tuned algorithms and the memory pattern.
/// Weights that are not finite say nothing of who spoilt them, so the weights of `spoilt_by_test` are passed over.
Grades compare_gpus_results(const Results& results, const std::map<std::string, std::set<int>>& spoilt_by_test);

/// A host whose GPUs are all wrong alike agrees with itself, so each run's fingerprints are compared with the others'.
Grades fingerprints_among_files(const Evidence& evidence, const Criteria& criteria);

}  // namespace gpuaccept::acceptance
