// Whether equal work takes equal time: across repeats, steps and groups, and by a summary's own figures.
#include "reporting/analysis/statistics.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

using analysis::Performance;

constexpr Limit least_repeats{"stability.least_repeat_count", 3, Unit::count, Source::playbook};
constexpr Limit range_warns{"stability.warn_from", 0.05, Unit::fraction, Source::playbook, warns_from};
constexpr Limit range_fails{"stability.fail_above", 0.10, Unit::fraction, Source::playbook, fails_above};
constexpr Limit drift_warns{"step_drift.warn_above", 0.10, Unit::fraction, Source::ours, warns_above};
constexpr Limit drift_fails{"step_drift.fail_above", 0.20, Unit::fraction, Source::playbook, fails_above};
constexpr Limit jitter_warns{"step_jitter.warn_above", 0.10, Unit::fraction, Source::ours, warns_above};
constexpr Limit slow_group_warns{"slow_group.warn_from", 0.05, Unit::fraction, Source::ours, warns_from};
constexpr Limit slow_group_fails{"slow_group.fail_from", 0.10, Unit::fraction, Source::ours, fails_from};

Check stability_of(const Performance& test, const Case& the_case) {
  const Policy& policy = the_case.criteria.policy;
  std::vector<double> throughputs;
  for (const analysis::Repeat& repeat : test.repeats) {
    if (repeat.finished) throughputs.push_back(repeat.samples_per_second);
  }
  const double needed = std::max(2.0, policy.value(least_repeats));
  if (static_cast<double>(throughputs.size()) < needed) {
    return {.detail = fmt::format("{} of the {} repeats that it needs", throughputs.size(), needed),
            .advice = test.imported ? "" : fmt::format("Run to the end with --repeats {} or more.", needed)};
  }
  Check check{.detail = fmt::format("range of {} repeats", throughputs.size())};
  grade(check, analysis::relative_range(throughputs), policy.thresholds(range_fails, range_warns));
  return with_advice(check,
                     "Equal work ran at different speeds. Make sure that no other job shares the nodes or the network, "
                     "watch the GPUs' clocks and temperatures, and rerun.");
}

Check stability_of_energy(const EnergyCase& the_case) {
  const std::vector<ClockFigures>& clocks = the_case.figures.clocks;
  const Policy& policy = the_case.criteria.policy;
  const auto widest = std::ranges::max_element(clocks, {}, &ClockFigures::spread);
  if (widest == clocks.end() || !widest->spread) return {.detail = "fewer than two warm runs succeeded"};
  Check check{.value = widest->spread, .detail = fmt::format("range of {} warm runs' times", widest->runs)};
  if (widest->requested_clock_mhz) check.detail += fmt::format(" at {} MHz", *widest->requested_clock_mhz);
  grade(check, *widest->spread, policy.thresholds(range_fails, range_warns));
  return with_advice(speed_check(check, !the_case.figures.gpus.empty(), policy),
                     "The runs are not repeatable, so their joules cannot be compared. Look for downloads, caches and "
                     "other jobs on this node, and give each run more work beside its start-up.");
}

Check too_few_steps() {
  return {.detail = fmt::format("fewer than {} steps", analysis::least_steps_for_trend),
          .advice = "Run more steps with --active-iterations or --duration."};
}

Check drift_of(const Performance& test, const Case& the_case) {
  if (!test.drift) return too_few_steps();
  Check check{.detail = "last tenth of the steps against the first"};
  grade(check, *test.drift, the_case.criteria.policy.thresholds(drift_fails, drift_warns));
  return with_advice(check,
                     "Steps grew slower as the run went on, as they do when GPUs heat up and throttle. Check the "
                     "cooling, and the slowdown reasons in 'nvidia-smi -q -d PERFORMANCE,TEMPERATURE' under load.");
}

Check jitter_of(const Performance& test, const Case& the_case) {
  if (!test.jitter) return too_few_steps();
  Check check{.detail = "standard deviation of the step time"};
  grade(check, *test.jitter, {the_case.criteria.policy.threshold(jitter_warns)});
  return with_advice(check,
                     "Step times are uneven. Look for network congestion or retransmissions, other work on the hosts' "
                     "CPUs, and GPU clocks that swing.");
}

/// Each group in the repeat where it did best among its peers, so that the other repeats are its rechecks.
std::vector<analysis::PeerComparison> groups_at_their_best(const Performance& test) {
  std::vector<analysis::PeerComparison> best;
  for (std::size_t repeat = 0; repeat < test.repeats.size(); ++repeat) {
    const auto rate_of = [&](const Performance& group) {
      return analysis::Rate{group.repeats[repeat].samples_per_second};
    };
    const std::vector<analysis::PeerComparison> in_repeat = analysis::compare_with_peers(each_of(test.groups, rate_of));
    if (best.empty()) best = in_repeat;
    for (std::size_t group = 0; group < best.size(); ++group) {
      if (in_repeat[group].shortfall < best[group].shortfall) best[group] = in_repeat[group];
    }
  }
  return best;
}

std::string name_of_group(const Performance& group) {
  const std::string hosts = slurm_host_list({group.hosts.begin(), group.hosts.end()});
  return group.world_size == 1 ? fmt::format("rank {} on {}", group.ranks.front(), hosts) : hosts;
}

Checks slow_group_in(const Performance& test, const Case& the_case) {
  if (test.groups.empty() || test.repeats.empty()) return {};
  const std::vector<analysis::PeerComparison> groups = groups_at_their_best(test);
  Thresholds thresholds = the_case.criteria.policy.thresholds(slow_group_fails, slow_group_warns);
  Check check{.detail = fmt::format("the slowest of {} groups", groups.size())};
  std::vector<std::string> slow;
  for (std::size_t index = 0; index < groups.size(); ++index) {
    if (!stands_out(groups[index], thresholds)) continue;
    blame_group(check, test.groups[index]);
    slow.push_back(fmt::format("{} is {:.0f}% below the other groups", name_of_group(test.groups[index]),
                               100 * groups[index].shortfall));
  }
  const double worst = std::ranges::max(groups, {}, &analysis::PeerComparison::shortfall).shortfall;
  if (slow.empty() && thresholds.back().crossed_by(worst)) thresholds.pop_back();  // the spread excuses it
  grade(check, worst, thresholds);
  if (!slow.empty()) {
    check.detail = first_few(slow);
    check.advice =
        "These groups were behind in every repeat. If straggler, temperature or fabric names one of their hosts, mend "
        "that. If not, look at what the group shares: its switch, its rack's power and its cooling.";
    check.clears_the_rest = true;
  }
  return speed_check(check, test.on_gpu, the_case.criteria.policy);
}

std::vector<Performance> timed_groups_of(const TrainingTest& test, const Results& results) {
  Performance whole = analysis::measure(test, results.ranks);
  if (whole.repeats.empty()) return {};
  return whole.groups.empty() ? std::vector{whole} : whole.groups;
}

Checks groups_against_first_run(const Results& retest, const Results& first, const Policy& policy) {
  Checks checks;
  for (const TrainingTest& test : retest.training) {
    const auto then = std::ranges::find_if(first.training, [&](const TrainingTest& each) {
      return each.groups > 1 && each.world_size() == test.world_size() &&
             same_work(first, each.name, retest, test.name);
    });
    if (then == first.training.end()) continue;
    std::vector<double> rates;
    for (const Performance& group : timed_groups_of(*then, first))
      rates.push_back(group.samples_per_second().value_or(0));
    AgainstFirstRun groups;
    for (const Performance& group : timed_groups_of(test, retest)) {
      if (rates.empty() || (!group.on_gpu && !policy.enabled(judge_speed_on_cpu))) continue;
      const double best = std::ranges::max(group.repeats, {}, &analysis::Repeat::samples_per_second).samples_per_second;
      groups.add(best, analysis::median(rates), policy.thresholds(slow_group_fails, slow_group_warns),
                 "the group of " + name_of_rank(retest, group.ranks.front()),
                 {part_of_ranks(Part::Kind::gpu, retest, group.ranks)});
    }
    if (const auto check = groups.check()) checks.emplace_back(*check).test = test.name;
  }
  return checks;
}

Checks consistency_of(const Performance& test, const Case& the_case) {
  if (!test.imported) return {};
  if (!test.inconsistency) return Check{.unit = "fraction", .detail = "no step time is given"};
  Check check{.unit = "fraction", .detail = "stated throughput against global batch / step time"};
  grade(check, *test.inconsistency, {the_case.criteria.policy.threshold(most_inconsistency)});
  return with_advice(check,
                     "The summary contradicts itself, so global batch / step time was judged in place of its "
                     "throughput. Check how it was made, and that its step time is in seconds.");
}

}  // namespace

const Rule rules::stability{.id = "stability",
                            .retest = {Redo::same_test, Load::sustained},
                            .value = "(max - min) / mean of the repeats' throughput.",
                            .limits = {least_repeats, range_warns, range_fails},
                            .of_test = for_each_group(stability_of),
                            .of_energy = stability_of_energy,
                            .rests_on_speed = true};

const Rule rules::step_drift{.id = "step_drift",
                             .retest = {Redo::same_test, Load::sustained},
                             .value = "Median of the last tenth of the steps / that of the first - 1.",
                             .limits = {drift_warns, drift_fails},
                             .of_test = for_each_group_with_steps(drift_of),
                             .rests_on_speed = true};

const Rule rules::step_jitter{.id = "step_jitter",
                              .need = Need::optional,
                              .retest = {Redo::same_test, Load::any},
                              .value = "Standard deviation / mean of the step time.",
                              .limits = {jitter_warns},
                              .of_test = for_each_group_with_steps(jitter_of),
                              .rests_on_speed = true};

const Rule rules::slow_group{
    .id = "slow_group",
    .need = Need::optional,
    .retest = {Redo::same_test, Load::any, {groups_against_first_run}},
    .value = "A group's shortfall against the others that trained beside it, in the repeat where it is least.",
    .limits = {slow_group_warns, slow_group_fails},
    .of_test = slow_group_in,
    .rests_on_speed = true,
};

const Rule rules::input_consistency{
    .id = "input_consistency",
    .need = Need::optional,
    .retest = {Redo::never, Load::any},
    .value = "How far a summary's stated throughput is from its global batch / step time.",
    .limits = {most_inconsistency},
    .of_test = consistency_of,
};

}  // namespace gpuaccept::acceptance
