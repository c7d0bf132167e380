#include <algorithm>

#include <fmt/format.h>

#include "reporting/analysis/gpu_activity.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/criteria/limits.hpp"
#include "reporting/rules/findings.hpp"
#include "reporting/rules/rules.hpp"

// Each rule judges a fleet: the GPUs of one run or test, or those of all the given tables.

namespace gpuaccept::acceptance {
namespace {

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

/// Blames a GPU, and tells of the first few.
void accuse(Check& check, int& accused, const FleetGpu& gpu, std::string_view what) {
  constexpr int most_told = 4;
  if (gpu.rank >= 0) check.ranks.push_back(gpu.rank);
  if (!gpu.host.empty()) check.hosts.push_back(gpu.host);
  if (++accused <= most_told) check.detail += fmt::format("{}{} {}", accused > 1 ? "; " : "", full_label(gpu), what);
  if (accused == most_told + 1) check.detail += "; and others";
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
  blame(check, {}, {});  // sorts the culprits, and drops repeats
}

Check utilization_of(const Fleet& fleet, const Policy& policy) {
  const Limit low = limit(policy, "utilization.low_up_to", Status::warn, Crossed::at_or_below);
  Check check{.unit = "fraction"};
  std::optional<double> lowest;
  int low_gpus = 0;
  for (const FleetGpu& gpu : fleet) {
    if (!gpu.utilization) continue;
    lowest = std::min(lowest.value_or(1), *gpu.utilization);
    if (low.crossed_by(*gpu.utilization))
      accuse(check, low_gpus, gpu, fmt::format("at {:.1f}%", 100 * *gpu.utilization));
  }
  if (lowest) grade(check, *lowest, {low});
  if (low_gpus == 0) {
    check.detail = "the least busy GPU";
  } else {
    if (low_gpus >= policy.number("utilization.fail_from_gpu_count")) check.status = Status::fail;
    check.advice =
        "These GPUs waited for their host. Look for ranks that share CPU cores, for other load on those hosts, and for "
        "too small a batch. A GPU that waits for the network counts as busy.";
  }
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
  Check check{.unit = "C"};
  std::optional<double> least_margin;
  int faulty_gpus = 0;
  for (const FleetGpu& gpu : fleet) {
    const Limit hot = limit(policy, temperature_limit_key(gpu.name), Status::fail, Crossed::at_or_above);
    if (gpu.max_temp_c && (!least_margin || hot.threshold - *gpu.max_temp_c < *least_margin)) {
      least_margin = hot.threshold - *gpu.max_temp_c;
      grade(check, *gpu.max_temp_c, {hot});
    }
    if (slowdown_of(gpu).empty() && !(gpu.max_temp_c && hot.crossed_by(*gpu.max_temp_c))) continue;
    const std::string degrees = gpu.max_temp_c ? fmt::format("at {:g} C", *gpu.max_temp_c) : "ran";
    accuse(check, faulty_gpus, gpu, degrees + std::string(slowdown_of(gpu)));
  }
  if (faulty_gpus == 0) {
    check.detail = "the GPU nearest its limit";
  } else {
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
  const std::vector limits{limit(policy, "memory_growth.fail_above", Status::fail, Crossed::above),
                           limit(policy, "memory_growth.warn_above", Status::warn, Crossed::above)};
  Check check{.unit = "fraction"};
  std::optional<double> worst;
  int growing_gpus = 0;
  for (const FleetGpu& gpu : fleet) {
    worst = std::max(worst, gpu.memory_growth);
    const auto crossed = [&](const Limit& each) { return each.crossed_by(*gpu.memory_growth); };
    if (!gpu.memory_growth || std::ranges::none_of(limits, crossed)) continue;
    accuse(check, growing_gpus, gpu, fmt::format("grew by {:.1f}%", 100 * *gpu.memory_growth));
  }
  if (worst) grade(check, *worst, limits);
  if (growing_gpus == 0) {
    check.detail = "the GPU whose memory grew most";
  } else {
    check.advice =
        "Look with nvidia-smi for another process on these GPUs. If there is none, the workload, NCCL or the driver "
        "leaks: note their versions, and see whether a longer run goes on growing.";
  }
  account_for_unread(
      check, fleet, [](const FleetGpu& gpu) { return gpu.memory_growth.has_value(); },
      "fewer than two readings fall in the repeats", "");
  return check;
}

using FleetRule = Check (*)(const Fleet&, const Policy&);

void add_check_of_tables(Checks& checks, const Case& the_case, FleetRule rule) {
  Check check = rule(fleet_of_tables(the_case), the_case.criteria.policy);
  if (check.status != Status::not_measured) checks.push_back(std::move(check));
}

Checks for_each_test_and_the_tables(const Case& the_case, FleetRule rule) {
  Checks checks;
  for (const Run& run : the_case.evidence.runs) {
    const Results& results = run.results;
    if (results.sweeps_only()) continue;
    const std::size_t earlier = checks.size();
    if (const std::optional<Check> unwatched = without_telemetry(results)) {
      checks.push_back(*unwatched);
    } else if (results.training.empty()) {
      checks.push_back({.detail = "no training was run"});
    } else {
      for (const TrainingTest& test : results.training) {
        Fleet fleet;
        for (std::size_t place = 0; place < test.ranks.size(); ++place) {
          fleet.push_back(member_of_run(results, test.ranks[place], analysis::summarize_test(results, test, place)));
        }
        checks.push_back(rule(fleet, the_case.criteria.policy));
        checks.back().test = test.name;
      }
    }
    for (std::size_t at = earlier; at < checks.size(); ++at) name_the_run(checks[at], the_case, run);
  }
  add_check_of_tables(checks, the_case, rule);
  return checks;
}

}  // namespace

std::optional<Check> without_telemetry(const Results& results) {
  if (std::ranges::none_of(results.ranks, &Rank::has_gpu)) return Check{.detail = "no GPU was used"};
  if (results.telemetry.empty()) return Check{.detail = "the results hold no telemetry"};
  return std::nullopt;
}

void name_the_run(Check& check, const Case& the_case, const Run& run) {
  if (the_case.evidence.runs.size() + the_case.evidence.surveys.size() > 1) check.detail.insert(0, run.file + ": ");
}

Checks check_utilization(const Case& the_case) { return for_each_test_and_the_tables(the_case, utilization_of); }

Checks check_memory_growth(const Case& the_case) { return for_each_test_and_the_tables(the_case, memory_growth_of); }

Checks check_temperature(const Case& the_case) {
  Checks checks;
  for (const Run& run : the_case.evidence.runs) {
    const std::optional<Check> unwatched = without_telemetry(run.results);
    Fleet fleet;
    for (int rank = 0; !unwatched && rank < std::ssize(run.results.ranks); ++rank) {
      fleet.push_back(member_of_run(run.results, rank, analysis::summarize_run(run.results, rank)));
    }
    checks.push_back(unwatched ? *unwatched : temperature_of(fleet, the_case.criteria.policy));
    name_the_run(checks.back(), the_case, run);
  }
  add_check_of_tables(checks, the_case, temperature_of);
  return checks;
}

}  // namespace gpuaccept::acceptance
