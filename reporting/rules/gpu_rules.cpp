#include "reporting/analysis/gpu_activity.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/evidence/findings.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/helpers.hpp"

// Each rule judges a fleet: the GPUs of one run or test, or those of all the given tables.

namespace gpuaccept::acceptance {
namespace {

constexpr Limit low_utilization{"utilization.low_up_to", 0.90, Unit::fraction, Source::playbook, warns_up_to};
constexpr Limit idle_gpus_fail{"utilization.fail_from_gpu_count", 2, Unit::count, Source::playbook, fails_from};
constexpr Limit too_hot{"temperature.fail_from_c", 85, Unit::celsius, Source::playbook, fails_from};
constexpr Limit a100_too_hot{"temperature.a100_fail_from_c", 80, Unit::celsius, Source::playbook, fails_from};
constexpr Limit memory_too_hot{"temperature.memory_fail_from_c", 95, Unit::celsius, Source::ours, fails_from};
constexpr Limit growth_warns{"memory_growth.warn_above", 0.01, Unit::fraction, Source::ours, warns_above};
constexpr Limit growth_fails{"memory_growth.fail_above", 0.05, Unit::fraction, Source::ours, fails_above};

struct FleetGpu : GpuSummary {
  int rank = -1;        ///< -1 in a table
  std::string problem;  ///< why its readings cannot show health; empty when they can
};
using Fleet = std::vector<FleetGpu>;

FleetGpu member_of_run(const Results& results, int rank, GpuSummary summary) {
  const RankTelemetry& telemetry = results.telemetry[rank];
  const bool lost = telemetry.problem.empty() && telemetry.lost;
  return {std::move(summary), rank, lost ? "the GPU was lost" : telemetry.problem};
}

Fleet fleet_of_tables(const Case& the_case) {
  std::string usual_name = the_case.evidence.gpu_name;
  if (usual_name.empty() && !the_case.tests.empty()) usual_name = the_case.tests.front().gpu_name;
  Fleet fleet;
  for (const InputSummary& input : the_case.evidence.logs.inputs) {
    if (!input.telemetry) continue;
    for (const GpuSummary& gpu : input.telemetry->gpus) {
      FleetGpu& member = fleet.emplace_back(FleetGpu{gpu});
      if (gpu.host.empty()) member.label += " in " + input.file;
      if (gpu.name.empty()) member.name = usual_name;
    }
  }
  return fleet;
}

/// Blames a GPU. The first few are told of, in place of the detail that a pass would have.
void accuse(Check& check, const FleetGpu& gpu, std::string_view what) {
  check.parts.push_back({Part::Kind::gpu, {gpu.host}, gpu.rank >= 0 ? std::set{gpu.rank} : std::set<int>{}});
  const std::size_t accused = check.parts.size();
  if (accused == 1) check.detail.clear();
  if (accused <= most_clauses_shown)
    check.detail += fmt::format("{}{} {}", accused > 1 ? "; " : "", full_label(gpu), what);
  if (accused == most_clauses_shown + 1) check.detail += "; and others";
}

/// A run's GPUs must all have been read for a pass. A table is further evidence, and speaks for those that it read.
template <typename WasRead>
void account_for_unread(Check& check, const Fleet& fleet, WasRead was_read, std::string_view reason,
                        std::string_view advice) {
  const auto unread = [&](const FleetGpu& gpu) { return !gpu.problem.empty() || !was_read(gpu); };
  const auto first = std::ranges::find_if(fleet, unread);
  const auto count = std::ranges::count_if(fleet, unread);
  check.clears_the_rest = count == 0;
  if (count > 0 && first->rank < 0) {
    check.detail += fmt::format("; {} of {} GPUs not judged", count, fleet.size());
  } else if (count > 0 && check.status != Status::fail) {
    const std::string_view why = first->problem.empty() ? reason : first->problem;
    const std::string seen = check.status == Status::warn ? check.detail + "; " : "";
    check.status = Status::not_measured;
    check.detail =
        fmt::format("{}not read on {} of {} GPUs, such as {}: {}", seen, count, fleet.size(), full_label(*first), why);
    check.advice = first->problem.empty() ? advice : nvml_advice;
  }
}

Check utilization_of(const Fleet& fleet, const Policy& policy) {
  const Threshold low = policy.threshold(low_utilization);
  Check check{.unit = "fraction", .detail = "the least busy GPU"};
  std::optional<double> lowest;
  for (const FleetGpu& gpu : fleet) {
    if (!gpu.utilization) continue;
    lowest = std::min(lowest.value_or(1), *gpu.utilization);
    if (low.crossed_by(*gpu.utilization)) accuse(check, gpu, fmt::format("at {:.1f}%", 100 * *gpu.utilization));
  }
  if (lowest) grade(check, *lowest, {low});
  if (policy.threshold(idle_gpus_fail).crossed_by(static_cast<double>(check.parts.size()))) check.status = Status::fail;
  check = with_advice(
      check,
      "These GPUs waited for their host. Look for ranks that share CPU cores, for other load on those hosts, and for "
      "too small a batch. A GPU that waits for the network counts as busy.");
  account_for_unread(
      check, fleet, [](const FleetGpu& gpu) { return gpu.utilization.has_value(); },
      "no reading falls after a repeat's first second",
      "Make each repeat last several seconds, as with --duration 30s. Under MIG, NVML gives no "
      "utilisation: turn it off for the test.");
  return check;
}

std::string_view slowdown_of(const FleetGpu& gpu) {
  const std::uint64_t reasons = gpu.slowdown_reasons.value_or(0);
  if ((reasons & (slowdown::software_thermal | slowdown::hardware_thermal)) != 0) return " with thermal slowdown";
  if ((reasons & slowdown::power_brake) != 0) return " with the power brake on";
  return (reasons & slowdown::hardware) != 0 ? " with hardware slowdown" : "";
}

Check temperature_of(const Fleet& fleet, const Policy& policy) {
  Check check{.unit = "C", .detail = "the GPU nearest its limit"};
  const Threshold hot_memory = policy.threshold(memory_too_hot);
  std::optional<double> least_margin;
  for (const FleetGpu& gpu : fleet) {
    const Threshold hot = temperature_threshold(policy, gpu.name);
    if (gpu.max_temp_c && (!least_margin || hot.value - *gpu.max_temp_c < *least_margin)) {
      least_margin = hot.value - *gpu.max_temp_c;
      grade(check, *gpu.max_temp_c, {hot});
    }
    const bool memory_is_hot = gpu.max_memory_temp_c && hot_memory.crossed_by(*gpu.max_memory_temp_c);
    if (memory_is_hot && hot_memory.value - *gpu.max_memory_temp_c < least_margin.value_or(1)) {
      least_margin = hot_memory.value - *gpu.max_memory_temp_c;
      grade(check, *gpu.max_memory_temp_c, {hot_memory});
    }
    if (!memory_is_hot && slowdown_of(gpu).empty() && !(gpu.max_temp_c && hot.crossed_by(*gpu.max_temp_c))) continue;
    const std::string degrees = gpu.max_temp_c ? fmt::format("at {:g} C", *gpu.max_temp_c) : "ran";
    const std::string memory =
        memory_is_hot ? fmt::format(", its memory at {:g} C", gpu.max_memory_temp_c.value_or(0)) : "";
    accuse(check, gpu, fmt::format("{}{}{}", degrees, slowdown_of(gpu), memory));
  }
  if (!check.parts.empty()) {
    check.status = Status::fail;
    check.advice =
        "Check these GPUs' cooling: inlet temperature, fans or coolant flow, and the heat sink's seating if its "
        "neighbours are cool. For a slowdown without heat, check the power supplies and the BMC's event log.";
  }
  const auto was_read = [](const FleetGpu& gpu) { return gpu.max_temp_c && (gpu.rank < 0 || gpu.slowdown_reasons); };
  account_for_unread(check, fleet, was_read, "NVML gave no temperature or no slowdown reasons", nvml_advice);
  return check;
}

Check memory_growth_of(const Fleet& fleet, const Policy& policy) {
  const Thresholds thresholds = policy.thresholds(growth_fails, growth_warns);
  Check check{.unit = "fraction", .detail = "the GPU whose memory grew most"};
  std::optional<double> worst;
  for (const FleetGpu& gpu : fleet) {
    worst = std::max(worst, gpu.memory_growth);
    if (gpu.memory_growth && crosses_any(thresholds, *gpu.memory_growth))
      accuse(check, gpu, fmt::format("grew by {:.1f}%", 100 * *gpu.memory_growth));
  }
  if (worst) grade(check, *worst, thresholds);
  // Linux may keep its own pages in the memory of a GPU that is beside a Grace CPU.
  if (check.status == Status::fail && is_beside_grace(fleet.front().name)) check.status = Status::warn;
  check = with_advice(
      check,
      "Look with nvidia-smi for another process on these GPUs. If there is none, the workload, NCCL or the driver "
      "leaks: note their versions, and see whether a longer run goes on growing.");
  account_for_unread(
      check, fleet, [](const FleetGpu& gpu) { return gpu.memory_growth.has_value(); },
      "fewer than two readings fall in the repeats", "");
  return check;
}

using FleetJudge = Check (*)(const Fleet&, const Policy&);

template <FleetJudge judge_fleet>
Checks in_the_tables(const Case& the_case) {
  const Check check = judge_fleet(fleet_of_tables(the_case), the_case.criteria.policy);
  return check.status == Status::not_measured ? Checks() : check;
}

template <FleetJudge judge_fleet>
Checks in_each_test(const Results& results, const Criteria& criteria) {
  if (results.sweeps_only()) return {};
  if (const std::optional<Check> unwatched = without_telemetry(results)) return unwatched;
  if (results.training.empty()) return Check{.detail = "no training was run"};
  Checks checks;
  for (const TrainingTest& test : results.training) {
    Fleet fleet;
    for (std::size_t place = 0; place < test.ranks.size(); ++place) {
      fleet.push_back(member_of_run(results, test.ranks[place], analysis::summarize_test(results, test, place)));
    }
    checks.emplace_back(judge_fleet(fleet, criteria.policy)).test = test.name;
  }
  return checks;
}

/// The training that a GPU had done when it first overheated.
double seconds_until_hot(const Results& results, int rank, const Policy& policy) {
  const Threshold hot = temperature_threshold(policy, results.ranks[rank].gpu_name);
  const std::vector<GpuSample>& samples = results.telemetry[rank].samples;
  const auto first = std::ranges::find_if(samples, [&](const GpuSample& sample) {
    FleetGpu gpu;
    gpu.slowdown_reasons = std::max(sample.slowdown_reasons, 0);
    return hot.crossed_by(sample.temperature_c) ||
           policy.threshold(memory_too_hot).crossed_by(sample.memory_temperature_c) || !slowdown_of(gpu).empty();
  });
  double seconds = 0;
  for (const TrainingTest& test : results.training) {
    for (std::size_t row = 0; row < test.repeat_end_seconds.size() && first != samples.end(); row += test.ranks.size())
      seconds +=
          std::fmax(0, std::min(test.repeat_end_seconds[row], first->end_seconds) - test.repeat_start_seconds[row]);
  }
  return seconds;
}

Check temperature_of_run(const Results& results, const Criteria& criteria) {
  if (const std::optional<Check> unwatched = without_telemetry(results)) return *unwatched;
  Fleet fleet;
  for (int rank = 0; rank < std::ssize(results.ranks); ++rank) {
    fleet.push_back(member_of_run(results, rank, analysis::summarize_run(results, rank)));
  }
  Check check = temperature_of(fleet, criteria.policy);
  for (Part& part : check.parts)
    part.seconds_to_appear = seconds_until_hot(results, *part.ranks.begin(), criteria.policy);
  return check;
}

}  // namespace

Threshold temperature_threshold(const Policy& policy, std::string_view gpu_name) {
  return policy.threshold(is_a100(gpu_name) ? a100_too_hot : too_hot);
}

const Rule rules::utilization{.id = "utilization",
                              .retest = {Redo::same_workload, Load::any},
                              .value = "Each GPU's mean over the active phase.",
                              .limits = {low_utilization, idle_gpus_fail},
                              .of_run = in_each_test<utilization_of>,
                              .of_other_files = in_the_tables<utilization_of>,
                              .rests_on_speed = true};

const Rule rules::temperature{
    .id = "temperature",
    .retest = {Redo::same_test, Load::sustained},
    .value = "Each GPU's peak.",
    .limits = {too_hot, a100_too_hot, memory_too_hot},
    .of_run = temperature_of_run,
    .of_other_files = in_the_tables<temperature_of>,
    .of_energy = [](const EnergyCase& the_case) { return temperature_of_run(the_case.results, the_case.criteria); },
    .slows_its_groups = true,
    .marks = HeatMapOf::temperature,
};

const Rule rules::memory_growth{.id = "memory_growth",
                                .need = Need::optional,
                                .retest = {Redo::same_workload, Load::sustained},
                                .value = "GPU memory within a test, after its warm-up.",
                                .limits = {growth_warns, growth_fails},
                                .of_run = in_each_test<memory_growth_of>,
                                .of_other_files = in_the_tables<memory_growth_of>};

}  // namespace gpuaccept::acceptance
