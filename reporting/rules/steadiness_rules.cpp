// Whether equal work takes equal time: across repeats, steps and groups, and by a summary's own figures.
#include <cmath>
#include <map>

#include "reporting/analysis/statistics.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/coverage_limits.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/rules/network/ways_of_groups.hpp"
#include "reporting/rules/peers.hpp"
#include "reporting/rules/suspects.hpp"
#include "reporting/text/lists.hpp"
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
constexpr Limit pause_noise{
    "step_jitter.allowance_per_host",
    0.0025,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "The jitter that each further host's pauses may add to a step of one second. `stability` allows for it too."};
constexpr Limit longest_further_repeat{
    "stability.longest_further_repeat_seconds",    600, Unit::rate, Source::ours, std::nullopt,
    "Repeats that are longer get no further ones."};
constexpr Limit slow_group_warns{"slow_group.warn_from", 0.05, Unit::fraction, Source::ours, warns_from};
constexpr Limit slow_group_fails{"slow_group.fail_from", 0.10, Unit::fraction, Source::ours, fails_from};

std::size_t repeats_needed(const Policy& policy) {
  return std::max<std::size_t>(2, static_cast<std::size_t>(policy.value(least_repeats)));
}

/// The relative standard deviation that ordinary pauses give to a stretch of training. Every GPU waits for any host
/// that pauses, so their variance grows with the hosts, and a longer stretch evens them out.
double deviation_from_pauses(const Performance& test, double seconds, const Policy& policy) {
  if (test.hosts.size() < 2 || !(seconds > 0)) return 0;
  return policy.value(pause_noise) * std::sqrt(static_cast<double>(test.hosts.size() - 1) / seconds);
}

/// The throughputs of one run's finished repeats.
struct RepeatsOfRun {
  std::vector<double> all;
  std::optional<double> fastest_further;
};

/// All of them; or, once further ones were run, the steadiest that follow each other. If no further repeat was as fast
/// as those, the run has lost speed for good, and its fastest further repeat counts too.
std::vector<double> repeats_that_count(const RepeatsOfRun& run, std::size_t needed) {
  if (!run.fastest_further || run.all.size() < needed) return run.all;
  std::span<const double> steadiest = std::span(run.all).first(needed);
  for (std::size_t first = 1; first + needed <= run.all.size(); ++first) {
    const std::span<const double> some = std::span(run.all).subspan(first, needed);
    if (std::ranges::min(some) >= std::ranges::min(steadiest)) steadiest = some;
  }
  std::vector<double> counted = to_vector(steadiest);
  if (*run.fastest_further < std::ranges::min(steadiest)) counted.push_back(*run.fastest_further);
  return counted;
}

/// Nothing with too few finished repeats. The fastest of all always counts, lest a lasting loss of speed pass for
/// steadiness. Further repeats excuse only repeats of their own run.
std::optional<double> range_of_repeats(const Performance& test, analysis::Excused excused, std::size_t needed) {
  const std::vector<double> throughputs = test.throughputs(excused);
  std::vector<double> finished;
  std::map<int, RepeatsOfRun> by_run;
  for (std::size_t at = 0; at < throughputs.size(); ++at) {
    const analysis::Repeat& repeat = test.repeats[at];
    if (!repeat.finished) continue;
    finished.push_back(throughputs[at]);
    RepeatsOfRun& run = by_run[repeat.run];
    run.all.push_back(throughputs[at]);
    if (repeat.further) run.fastest_further = std::max(run.fastest_further.value_or(0), throughputs[at]);
  }
  if (finished.size() < needed) return std::nullopt;
  std::vector<double> counted;
  for (const auto& [place, run] : by_run) append(counted, repeats_that_count(run, needed));
  return std::min(analysis::relative_range(finished),
                  (std::ranges::max(finished) - std::ranges::min(counted)) / analysis::mean(counted));
}

PartResult grade_repeats(const Performance& test, const Policy& policy) {
  using enum analysis::Excused;
  const std::size_t needed = repeats_needed(policy);
  const auto finished = std::ranges::count_if(test.repeats, &analysis::Repeat::finished);
  const auto range = [&](analysis::Excused excused) { return range_of_repeats(test, excused, needed).value_or(NAN); };
  if (std::isnan(range(nothing))) {
    return {.detail = fmt::format("{} of the {} repeats that it needs", finished, needed),
            .advice = test.imported ? "" : fmt::format("Run to the end with --repeats {} or more.", needed)};
  }
  PartResult row{.detail = fmt::format("range of {} repeats", finished)};
  if (std::ranges::any_of(test.repeats, &analysis::Repeat::further)) {
    const bool is_one_run = test.repeats.back().run == 0;
    row.detail = is_one_run ? fmt::format("range of the steadiest {} of {} repeats", needed, finished)
                            : fmt::format("range of each run's steadiest repeats, of {} in all", finished);
  }
  const Threshold fails = policy.threshold(range_fails);
  const Threshold warns = policy.threshold(range_warns);
  if (!fails.crossed_by(range(nothing))) {
    // Late steps are left out of the range as far as a job of this size has them anyway.
    const double deviation = deviation_from_pauses(test, test.repeats.front().total_seconds, policy);
    const double allowance = policy.value(peer_limits::standard_errors) * deviation;
    const double without_pauses = std::max(range(isolated_steps), range(nothing) - allowance);
    const double plain = std::min(range(nothing), range(one_step));
    const bool pauses_explain_it = warns.crossed_by(plain) && !warns.crossed_by(without_pauses);
    grade(row, pauses_explain_it ? without_pauses : plain, {fails, warns});
    if (pauses_explain_it) row.detail += ", without the late steps that so many hosts have";
  } else if (fails.crossed_by(std::min(range(one_step), range(isolated_steps)))) {
    grade(row, range(nothing), {fails});
  } else {
    // Any host may pause, and a large group has many hosts.
    grade(row, range(nothing), {warns, {warns_above, fails.value, fails.source}});
    row.detail += ", which comes from isolated late steps";
  }
  return with_advice(row,
                     "Equal work ran at different speeds. Make sure that no other job shares the nodes or the network, "
                     "watch the GPUs' clocks and temperatures, and rerun.");
}

PartResult stability_of(const Performance& test, const Case& the_case) {
  return grade_repeats(test, the_case.criteria.policy);
}

PartResult stability_of_energy(const EnergyCase& the_case) {
  const std::vector<ClockFigures>& clocks = the_case.figures.clocks;
  const Policy& policy = the_case.criteria.policy;
  const auto widest = std::ranges::max_element(clocks, {}, &ClockFigures::spread);
  if (widest == clocks.end() || !widest->spread) return {.detail = "fewer than two warm runs succeeded"};
  PartResult row{.value = widest->spread, .detail = fmt::format("range of {} warm runs' times", widest->runs)};
  if (widest->requested_clock_mhz) row.detail += fmt::format(" at {} MHz", *widest->requested_clock_mhz);
  grade(row, *widest->spread, policy.thresholds(range_fails, range_warns));
  return with_advice(speed_row(row, !the_case.figures.gpus.empty(), policy),
                     "The runs are not repeatable, so their joules cannot be compared. Look for downloads, caches and "
                     "other jobs on this node, and give each run more work beside its start-up.");
}

PartResult too_few_steps(const Policy& policy) {
  return {.detail = fmt::format("fewer than {} steps", policy.value(least_steps_for_trend)),
          .advice = "Run more steps with --active-iterations or --duration."};
}

PartResult drift_of(const Performance& test, const Case& the_case) {
  if (!test.drift && test.jitter)
    return {.detail = "its steps were kept as a single window", .advice = "Run for longer."};
  if (!test.drift) return too_few_steps(the_case.criteria.policy);
  PartResult row{.detail = "last tenth of the steps against the first"};
  grade(row, *test.drift, the_case.criteria.policy.thresholds(drift_fails, drift_warns));
  return with_advice(row,
                     "Steps grew slower as the run went on, as they do when GPUs heat up and throttle. Check the "
                     "cooling, and the slowdown reasons in 'nvidia-smi -q -d PERFORMANCE,TEMPERATURE' under load.");
}

PartResult jitter_of(const Performance& test, const Case& the_case) {
  if (!test.jitter) return too_few_steps(the_case.criteria.policy);
  PartResult row{.detail = "standard deviation of the step time"};
  const Policy& policy = the_case.criteria.policy;
  Threshold limit = policy.threshold(jitter_warns);
  limit.value = std::hypot(limit.value, deviation_from_pauses(test, test.step_seconds().value_or(0), policy));
  grade(row, *test.jitter, {limit});
  return with_advice(row,
                     "Step times are uneven. Look for network congestion or retransmissions, other work on the hosts' "
                     "CPUs, and GPU clocks that swing.");
}

/// The hours of a soak that was cut short are credited, so a pace that changed in them must still count. The rows go to
/// the job's last attempt. A part that was brief shows too little, and one that lost a node may have been slowed by it.
decltype(Rule::among_files) in_soaks_cut_short(const GroupJudge& judge_part) {
  return [=](const Evidence& evidence, const Criteria& criteria) {
    Grades grades;
    if (evidence.attempts.empty()) return grades;
    const Policy& policy = criteria.policy;
    const Case the_case(evidence, criteria, Case::WithoutTests{});
    const analysis::TrendRules rules{policy.value(least_steps_for_trend), policy.value(least_steps_for_own_drift)};
    for (auto attempt = evidence.attempts.begin(); attempt != evidence.attempts.end(); ++attempt) {
      const Results& results = attempt->results;
      const Run* last = the_case.run_named(attempt->continued_in);
      const bool has_next = attempt + 1 != evidence.attempts.end() && attempt[1].continued_in == attempt->continued_in;
      const bool lost_a_node =
          !std::ranges::includes(hosts_of((has_next ? attempt[1] : *last).results), hosts_of(results));
      if (lost_a_node || results.training.empty() || results.is_rehearsal()) continue;
      const TrainingTest& soak = results.training.back();
      const auto rest = std::ranges::find_if(last->results.training, [&](const TrainingTest& test) {
        return is_soak(test.name) && same_workload(test, soak);
      });
      if (!is_soak(soak.name) || ran_to_the_end(soak) || rest == last->results.training.end()) continue;
      const Performance part = analysis::measure(soak, results, rules);
      double seconds = 0;
      for (const analysis::Repeat& repeat : part.repeats) seconds += repeat.total_seconds;
      if (seconds < policy.value(coverage_limits::longest_to_show)) continue;
      PartResult row = speed_row(judge_part(part, the_case), part.on_gpu, policy);
      if (!falls_short(row.status)) continue;
      row.test = rest->name;
      row.file = last->file;
      row.detail += ", in " + attempt->file;
      row.conditions.load_seconds = policy.value(coverage_limits::share_of_training) * seconds;
      grades.add(std::move(row));
    }
    return grades;
  };
}

struct ComparedGroups {
  std::vector<analysis::PeerComparison> at_best;  ///< [group]
  std::optional<PartResult> doubt;                ///< if the peers were in doubt in every repeat
};

/// Each group in the repeat where it did best among its peers, so that the other repeats are its rechecks.
ComparedGroups compare_groups(const Performance& test, const analysis::PeerRules& rules) {
  ComparedGroups compared;
  for (std::size_t repeat = 0; repeat < test.repeats.size(); ++repeat) {
    // A group must be behind in every repeat, which already allows for their scatter.
    const std::vector<analysis::Rate> rates = transformed(test.groups, [&](const Performance& group) {
      return analysis::Rate{.value = group.repeats[repeat].samples_per_second, .scatter = 0};
    });
    const analysis::PeerGroupRate peers = analysis::find_peers(rates, rules);
    for (std::size_t group = 0; group < rates.size(); ++group) {
      const analysis::PeerComparison own = peers.compare(rates[group]);
      if (repeat == 0) compared.at_best.push_back(own);
      if (own.shortfall < compared.at_best[group].shortfall) compared.at_best[group] = own;
    }
    if (repeat == 0 || compared.doubt)
      compared.doubt = doubt_about(peers, "training", [&](std::size_t at) { return *test.groups[at].hosts.begin(); });
  }
  return compared;
}

std::string name_of_group(const Performance& group) {
  const std::string hosts = slurm_host_list({group.hosts.begin(), group.hosts.end()});
  return group.world_size == 1 ? fmt::format("rank {} on {}", group.ranks.front(), hosts) : hosts;
}

/// Each group's rate in its best repeat.
Quantity quantity_of_groups(const Performance& test, const Thresholds& thresholds) {
  Quantity quantity{.key = fmt::format("{} on {} of {}", key_of(test.workload), test.world_size, test.gpu_name),
                    .title = "training",
                    .test = test.name,
                    .kind = Part::Kind::group,
                    .thresholds = thresholds,
                    .only_for_retests = !test.on_gpu};
  for (const Performance& group : test.groups.empty() ? std::span(&test, 1) : std::span(test.groups)) {
    const double best = std::ranges::max(group.repeats, {}, &analysis::Repeat::samples_per_second).samples_per_second;
    quantity.members.push_back({group.ranks, {.value = best, .scatter = 0}});
  }
  return quantity;
}

/// In other runs, only groups with the same `key_suffix` are their peers.
Grades slow_among_groups(const Performance& test, const Thresholds& thresholds, std::string_view key_suffix,
                         const Policy& policy) {
  const bool judged = test.on_gpu || policy.enabled(judge_speed_on_cpu);
  Grades grades;
  Quantity quantity = quantity_of_groups(test, thresholds);
  quantity.key += key_suffix;
  if (judged) grades.quantities.push_back(quantity);
  if (test.groups.size() < 2) return grades;

  const auto [groups, doubt] = compare_groups(test, peer_rules(policy, thresholds));
  if (judged) grades.add(doubt);
  std::vector<int> kept_pace;
  double worst = -HUGE_VAL;  // of the groups that keep pace
  for (std::size_t index = 0; index < groups.size(); ++index) {
    const Performance& group = test.groups[index];
    const double shortfall = groups[index].shortfall;
    if (!judged || !stands_out(groups[index], thresholds)) {
      append(kept_pace, group.ranks);
      worst = std::max(worst, shortfall);
      continue;
    }
    PartResult row{.unit = "fraction",
                   .part = part_of_group(group),
                   .detail = fmt::format("{} is {:.0f}% below the other groups", name_of_group(group), 100 * shortfall),
                   .advice =
                       "These groups were behind in every repeat. If straggler, temperature or fabric names one "
                       "of their hosts, mend that. If not, look at what the group shares: its switch, its "
                       "rack's power and its cooling.",
                   .conditions = {.quantity = quantity.key, .reference = groups[index].peers_rate}};
    grade(row, shortfall, thresholds);
    grades.add(std::move(row));
  }
  PartResult pass{.detail = fmt::format("the slowest of {} groups", groups.size()), .ranks = kept_pace};
  grade(pass, worst, excusing_the_spread(thresholds, worst));
  grades.add(speed_row(pass, test.on_gpu, policy));
  return grades;
}

Grades slow_group_in(const Performance& test, const Case& the_case) {
  const Policy& policy = the_case.criteria.policy;
  if (test.imported || test.repeats.empty()) return {};
  const Thresholds usual = policy.thresholds(slow_group_fails, slow_group_warns);
  if (!has_experts(test.workload)) return slow_among_groups(test, usual, "", policy);

  // Experts follow their slowest link. With tighter limits than a link's, one that passes would make its group warn.
  const Thresholds of_links = link_thresholds(policy, /*shared_cpus=*/false);
  Grades grades;
  for (const auto& [way, alike] : split_by_way(test, the_case.run_of(test)->results, the_case.criteria)) {
    if (way == Way::no_network) grades.add(slow_among_groups(alike, usual, "", policy));
    if (way == Way::network) grades.add(slow_among_groups(alike, of_links, " across the network", policy));
    if (way == Way::shared_uplinks && !alike.groups.empty()) grades.add(uncompared_groups(alike));
  }
  return grades;
}

std::vector<Performance> timed_groups_of(const TrainingTest& test, const Results& results) {
  Performance whole = analysis::measure(test, results);
  if (whole.repeats.empty()) return {};
  return whole.groups.empty() ? std::vector{whole} : whole.groups;
}

Grades consistency_of(const Performance& test, const Case& the_case) {
  if (!test.imported) return {};
  if (!test.inconsistency) return PartResult{.unit = "fraction", .detail = "no step time is given"};
  PartResult row{.unit = "fraction", .detail = "stated throughput against global batch / step time"};
  grade(row, *test.inconsistency, {the_case.criteria.policy.threshold(most_inconsistency)});
  return with_advice(row,
                     "The summary contradicts itself, so global batch / step time was judged in place of its "
                     "throughput. Check how it was made, and that its step time is in seconds.");
}

}  // namespace

bool needs_further_repeat(const Results& results, const Policy& policy) {
  const TrainingTest& test = results.training.back();
  const std::size_t needed = repeats_needed(policy);
  const bool judged = !results.is_rehearsal() && (!on_cpus(results.ranks) || policy.enabled(judge_speed_on_cpu));
  // So many give a steady run even after a disturbance in the last planned repeat. A soak's would take hours.
  const double longest_repeat_seconds = policy.value(longest_further_repeat);
  if (!judged || static_cast<std::size_t>(test.further_repeats) >= needed ||
      test.repeat_end_seconds.front() - test.repeat_start_seconds.front() > longest_repeat_seconds)
    return false;
  return std::ranges::any_of(timed_groups_of(test, results), [&](const Performance& group) {
    return falls_short(grade_repeats(group, policy).status);
  });
}

const Rule rules::stability{.id = "stability",
                            .retest = {Redo::same_test, Load::sustained},
                            .value = "(max - min) / mean of the repeats' throughput.",
                            .limits = {least_repeats, range_warns, range_fails, longest_further_repeat},
                            .of_test = for_each_group(stability_of),
                            .of_energy = stability_of_energy,
                            .among_files = in_soaks_cut_short(stability_of),
                            .rests_on_speed = true,
                            .follows_slowest = true,
                            .pace = PaceOf::changes};

const Rule rules::step_drift{.id = "step_drift",
                             .retest = {Redo::same_test, Load::sustained},
                             .value = "Median of the last tenth of the steps / that of the first - 1.",
                             .limits = {drift_warns, drift_fails, least_steps_for_trend, least_steps_for_own_drift},
                             .of_test = for_each_group_with_steps(drift_of),
                             .among_files = in_soaks_cut_short(drift_of),
                             .rests_on_speed = true,
                             .follows_slowest = true,
                             .pace = PaceOf::changes};

const Rule rules::step_jitter{.id = "step_jitter",
                              .need = Need::optional,
                              .retest = {Redo::same_test, Load::any},
                              .value = "Standard deviation / mean of the step time.",
                              .limits = {jitter_warns, pause_noise},
                              .of_test = for_each_group_with_steps(jitter_of),
                              .rests_on_speed = true,
                              .follows_slowest = true,
                              .pace = PaceOf::changes};

const Rule rules::slow_group{
    .id = "slow_group",
    .need = Need::optional,
    .retest = {Redo::same_test, Load::any},
    .value = "A group's shortfall against the others that trained beside it, in the repeat where it is least.",
    .limits = {slow_group_warns, slow_group_fails},
    .of_test = slow_group_in,
    .rests_on_speed = true,
    .follows_slowest = true};

const Rule rules::input_consistency{
    .id = "input_consistency",
    .need = Need::optional,
    .retest = {Redo::never, Load::any},
    .value = "How far a summary's stated throughput is from its global batch / step time.",
    .limits = {most_inconsistency},
    .of_test = consistency_of,
};

}  // namespace gpuaccept::acceptance
