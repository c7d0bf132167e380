// A test against one GPU alone: `scaling_efficiency` and `step_time`.
#include <span>

#include "reporting/analysis/network/fabric.hpp"
#include "reporting/analysis/statistics.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/expectations.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/network/sound_collectives.hpp"

namespace gpuaccept::acceptance {
namespace {

using analysis::Performance;

constexpr Limit efficiency_shortfall_warns{
    "scaling_efficiency.warn_shortfall_from", 0.05, Unit::fraction, Source::playbook, warns_from,
    "1 - measured / expected efficiency."};
constexpr Limit efficiency_shortfall_fails{"scaling_efficiency.fail_shortfall_above", 0.10, Unit::fraction,
                                           Source::playbook, fails_above};
constexpr Limit step_time_warns{"step_time.warn_above", 0.30, Unit::fraction, Source::playbook, warns_above};

constexpr std::string_view host_advice =
    "The GPUs of this host are slower together than alone. Check 'nvidia-smi nvlink --status' and 'nvidia-smi topo "
    "-m', that NCCL_P2P_DISABLE is unset, and whether a GPU stalls and holds the others up.";
constexpr std::string_view network_advice =
    "The GPUs are slower together than alone, which points to the network between them. Rerun with NCCL_DEBUG=INFO "
    "and give the log to 'gpuaccept diagnose': look for sockets in place of InfiniBand, or GPUDirect RDMA turned off. "
    "Then check the links' rates and error counters, and halve the node list until the slow part is found.";
constexpr std::string_view overlap_advice =
    "Drain nothing for this. NCCL takes SMs from the products that run beside it, and that can cost this much on "
    "healthy GPUs. Rerun with a lower --nccl-sms to see how much of it returns.";

/// Why a group may be under its minimum.
enum class Loss : bool { unexplained, overlap };

PartResult no_single_gpu_figure(const Performance& test, const Case& the_case) {
  std::string detail = "no single-GPU figure";
  for (const Performance& other : the_case.tests) {
    if (other.world_size != 1) continue;
    const std::string difference = analysis::workload_difference(test.workload, other.workload);
    detail =
        fmt::format("not compared with {}, which differs in {}", other.name, difference.empty() ? "GPU" : difference);
  }
  return {.detail = detail};
}

PartResult waits_by_design(double value) {
  return {.status = Status::not_applicable,
          .value = value,
          .detail = "experts wait for their all-to-alls on any network, so their groups are compared with each other"};
}

/// `judge` gets the single-GPU reference and returns the check.
template <typename Judge>
PartResult against_one_gpu(const Performance& test, const Case& the_case, Judge judge) {
  if (test.world_size == 1) return {.status = Status::not_applicable, .detail = "one GPU"};
  const auto single = single_gpu_throughput(test, the_case.tests, the_case.criteria.site);
  if (!single) return no_single_gpu_figure(test, the_case);
  PartResult row = judge(*single);
  if (test.imported || !single->from_playbook()) return row;
  // A tuned step outruns the playbook's one GPU so far that any network would look perfect beside it.
  return {.value = row.value, .detail = row.detail + "; the solo phase is missing"};
}

Thresholds efficiency_thresholds(const Performance& test, const Policy& policy, std::optional<double> expected,
                                 Loss loss) {
  Threshold minimum = minimum_efficiency(test, policy);
  const auto short_by = [&](const Limit& shortfall, Effect effect) {
    return Threshold{effect, expected.value_or(minimum.value) * (1 - policy.value(shortfall)),
                     policy.source(shortfall)};
  };
  if (has_experts(test.workload)) return {short_by(efficiency_shortfall_warns, warns_up_to)};
  Thresholds thresholds{minimum};
  if (loss == Loss::overlap) {
    minimum.effect.status = Status::warn;
    thresholds = {short_by(efficiency_shortfall_fails, fails_below), minimum};
  } else if (expected) {
    // The last is the one that a pass shows.
    thresholds = {minimum, short_by(efficiency_shortfall_fails, fails_below),
                  short_by(efficiency_shortfall_warns, warns_up_to), minimum};
  }
  if (!is_playbook_workload(test.workload)) {
    for (Threshold& each : thresholds) each.effect.status = Status::warn;
  }
  return thresholds;
}

/// A group runs at the pace of its slowest GPU, which is `straggler`'s to judge. What is lost beyond that is the
/// links'.
double own_pace(const Performance& test, const Reference& single) {
  return test.slowest_solo_throughputs.empty() ? single.samples_per_second
                                               : analysis::median(test.slowest_solo_throughputs);
}

double per_gpu_throughput(const Performance& test, analysis::Excused excused) {
  return test.samples_per_second(excused).value_or(0) / test.world_size;
}

PartResult efficiency_of(const Performance& test, const Case& the_case, Loss loss) {
  PartResult result = against_one_gpu(test, the_case, [&](const Reference& single) {
    const auto expected = expected_efficiency(test, the_case.criteria.site);
    PartResult row{
        .detail = fmt::format("one GPU does {:.1f} samples/s ({})", single.samples_per_second, single.description)};
    if (!test.slowest_solo_throughputs.empty()) {
      row.detail = fmt::format(
          "its slowest GPU does {:.1f} samples/s alone; by the median GPU, as in the playbook, it is {:.1f}%",
          own_pace(test, single),
          100 * per_gpu_throughput(test, analysis::Excused::nothing) / single.samples_per_second);
    }
    if (expected) row.detail += fmt::format("; {:.0f}% is expected", 100 * *expected);
    const double efficiency = per_gpu_throughput(test, analysis::Excused::one_step) / own_pace(test, single);
    if (has_experts(test.workload) && !expected) return waits_by_design(efficiency);
    grade(row, efficiency, efficiency_thresholds(test, the_case.criteria.policy, expected, loss));
    if (row.status == Status::warn && !is_playbook_workload(test.workload) && !has_experts(test.workload))
      row.detail += "; the limits were set for another workload, so they only warn";
    if (row.status == Status::warn && loss == Loss::overlap) {
      row.detail += "; the groups are alike and their collectives are sound, so the minimum only warns";
      return with_advice(row, overlap_advice);
    }
    return with_advice(row, test.hosts.size() == 1 ? host_advice : network_advice);
  });
  if (result.status == Status::not_measured)
    result.advice = "Give a one-GPU result of the same workload beside this one.";
  return result;
}

/// The groups that fail, though they are like the others and their collectives are sound.
std::set<const Performance*> groups_losing_to_overlap(const Performance& test, const Case& the_case) {
  if (test.imported || !loses_to_overlap(test.workload)) return {};
  std::vector<double> efficiencies;
  std::multimap<double, const Performance*> failing;
  for (const Performance& group : test.groups.empty() ? std::span(&test, 1) : std::span(test.groups)) {
    if (group.repeats.empty()) continue;
    const PartResult row = efficiency_of(group, the_case, Loss::unexplained);
    if (row.value) efficiencies.push_back(*row.value);
    if (row.status == Status::fail) failing.emplace(row.value.value_or(0), &group);
  }
  if (failing.empty()) return {};
  const double least_alike = analysis::upper_quartile(efficiencies) - the_case.criteria.policy.value(groups_alike);
  const SoundCollectives collectives(the_case.evidence, the_case.criteria);
  std::set<const Performance*> groups;
  for (const auto& [efficiency, group] : failing) {
    if (efficiency >= least_alike && collectives.among(group->hosts)) groups.insert(group);
  }
  return groups;
}

Grades scaling_of(const Performance& test, const Case& the_case) {
  const std::set<const Performance*> excused = groups_losing_to_overlap(test, the_case);
  const auto judge_group = [&](const Performance& group, const Case& /*the_case*/) {
    return efficiency_of(group, the_case, excused.contains(&group) ? Loss::overlap : Loss::unexplained);
  };
  return for_each_group(judge_group)(test, the_case);
}

PartResult step_time_of(const Performance& test, const Case& the_case) {
  return against_one_gpu(test, the_case, [&](const Reference& single) {
    const double alone_seconds = test.workload.batch_size_per_gpu / own_pace(test, single);
    const double longer = test.step_seconds().value_or(0) / alone_seconds - 1;
    if (has_experts(test.workload)) return waits_by_design(longer);
    PartResult row{.detail = fmt::format("longer than one GPU's {:.1f} ms", 1000 * alone_seconds)};
    grade(row, longer, {the_case.criteria.policy.threshold(step_time_warns)});
    return with_advice(row,
                       "Steps wait for the gradient exchange. Look for a slow network link, or a GPU that stalls.");
  });
}

}  // namespace

const Rule rules::scaling_efficiency{
    .id = "scaling_efficiency",
    .retest = {Redo::same_test, Load::any},
    .value = "(throughput / N) / the throughput of the group's slowest GPU alone. It must be above the minimum.",
    .limits = {least_efficiency::up_to_8, least_efficiency::up_to_16, least_efficiency::up_to_32,
               least_efficiency::up_to_64, least_efficiency::less_per_doubling, least_efficiency::lowest,
               least_efficiency::less_without_nvlink, efficiency_shortfall_warns, efficiency_shortfall_fails,
               groups_alike},
    .of_test = scaling_of,
    .rests_on_speed = true,
    .follows_slowest = true,
    .proves_performance = true,
    .pace = PaceOf::exchanges,
};

const Rule rules::step_time{.id = "step_time",
                            .need = Need::optional,
                            .retest = {Redo::same_test, Load::any},
                            .value = "Step time / single-GPU step time - 1.",
                            .limits = {step_time_warns},
                            .of_test = for_each_group(step_time_of),
                            .rests_on_speed = true,
                            .follows_slowest = true,
                            .pace = PaceOf::exchanges};

}  // namespace gpuaccept::acceptance
