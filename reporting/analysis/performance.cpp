#include "reporting/analysis/performance.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include <fmt/format.h>

#include "reporting/analysis/statistics.hpp"
#include "reporting/analysis/steadiness.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

bool is_timed(float seconds) { return seconds > 0 && std::isfinite(seconds); }

/// [rank, solo step]. Empty unless every rank was timed, lest the median be that of a lucky few.
std::vector<std::vector<double>> timed_solo_steps(const TrainingTest& test) {
  std::vector<std::vector<double>> by_rank(test.ranks.size());
  for (std::size_t rank = 0; rank < test.ranks.size(); ++rank) {
    const auto row = std::span(test.solo_step_seconds).subspan(rank * test.solo_steps(), test.solo_steps());
    std::ranges::copy_if(row, std::back_inserter(by_rank[rank]), is_timed);
    if (by_rank[rank].empty()) return {};
  }
  return by_rank;
}

void describe_devices(Performance& performance, const std::vector<Rank>& ranks) {
  std::set<std::string> models;
  for (const int index : performance.ranks) {
    const Rank& rank = ranks.at(index);
    if (performance.device.empty()) performance.device = rank.device;
    performance.on_gpu |= rank.has_gpu();
    performance.hosts.insert(rank.host);
    models.insert(rank.has_gpu() ? rank.gpu_name : "cpu");
  }
  if (models.size() == 1) performance.gpu_name = *models.begin();
}

/// By rank: its median solo step after the training, which is the one that `straggler` confirms; or else the one
/// before. A round that was merely disturbed must not lower the pace that a group is held to.
std::map<int, double> solo_seconds_by_rank(const TrainingTest& test, const Probes& probes,
                                           const std::vector<std::vector<double>>& before) {
  std::map<int, std::vector<double>> after;
  for (const ProbeRound& round : probes.rounds) {
    if (round.probe != probe::solo_step || round.test != test.name) continue;
    for (std::size_t place = 0; place < round.ranks.size(); ++place)
      std::ranges::copy_if(round.row(place), std::back_inserter(after[round.ranks[place]]), is_timed);
  }
  std::map<int, double> seconds;
  for (std::size_t place = 0; place < test.ranks.size(); ++place) {
    const std::vector<double>& hot = after[test.ranks[place]];
    seconds[test.ranks[place]] = median(hot.empty() ? before[place] : hot);
  }
  return seconds;
}

/// `steps_by_repeat` has each repeat's timed steps.
Performance measure_group(const GroupOfTest& group, const std::vector<std::size_t>& steps_by_repeat,
                          const std::vector<Rank>& ranks, const TrendRules& rules) {
  const TrainingTest& test = group.test;
  Performance performance{.name = test.name,
                          .workload = test.workload,
                          .world_size = test.world_size(),
                          .backend = test.backend,
                          .flops_per_step = test.flops_per_step};
  const auto members = std::span(test.ranks).subspan(group.first_place, group.places);
  performance.ranks.assign(members.begin(), members.end());
  describe_devices(performance, ranks);

  std::vector<Pace> all_paces;
  double all_steps = 0;
  for (std::size_t repeat = 0; repeat < test.repeats(); ++repeat) {
    if (steps_by_repeat[repeat] == 0) continue;
    const RepeatSteps read = steps_of_repeat(group, repeat, steps_by_repeat[repeat]);
    const IsolatedDelays delays = isolated_delays_of(read);
    const auto steps = static_cast<double>(steps_by_repeat[repeat]);
    const double step_seconds = read.total_seconds / steps;
    performance.repeats.push_back(
        {.samples_per_second = performance.global_batch() / step_seconds,
         .step_seconds = step_seconds,
         .total_seconds = read.total_seconds,
         .finished = std::cmp_greater_equal(steps_by_repeat[repeat], test.steps_planned[repeat]),
         .isolated_delay_seconds = delays.total_seconds,
         .longest_delay_seconds = delays.longest_seconds,
         .further = repeat + test.further_repeats >= test.repeats()});
    if (steps >= rules.least_steps_of_a_repeat) performance.drift = std::max(performance.drift, drift_of(read.paces));
    append(all_paces, read.paces);
    all_steps += steps;
  }
  if (all_paces.empty() || all_steps < rules.least_steps) {
    performance.drift.reset();
    return performance;
  }
  performance.drift = std::max(performance.drift, drift_of(all_paces));
  performance.jitter = jitter_of(all_paces);
  return performance;
}

/// [group]
std::vector<std::vector<const OutlyingStep*>> outlying_steps_by_group(const TrainingTest& test, std::size_t job_ranks) {
  std::vector<std::vector<const OutlyingStep*>> by_group(test.groups);
  std::vector<std::size_t> group_of(test.summarised ? job_ranks : 0);
  for (std::size_t place = 0; test.summarised && place < test.ranks.size(); ++place)
    group_of[test.ranks[place]] = place / test.world_size();
  for (const OutlyingStep& step : test.outlying_steps) by_group[group_of[step.rank]].push_back(&step);
  return by_group;
}

std::size_t timed_steps_in_windows(const TrainingTest& test, std::size_t repeat) {
  std::size_t steps = 0;
  for (std::size_t at = 0; at < test.windows.size(); ++at) {
    const StepWindow& window = test.windows[at];
    if (std::cmp_not_equal(window.repeat, repeat)) continue;
    const auto cells = std::span(test.cells).subspan(at * test.ranks.size(), test.ranks.size());
    if (!std::ranges::all_of(cells, [&](const WindowCell& cell) { return Pace{window, cell}.usual_seconds() > 0; }))
      break;
    steps += window.steps;
  }
  return steps;
}

}  // namespace

std::vector<double> Performance::throughputs(Excused excused) const {
  const auto most_delayed = std::ranges::max_element(repeats, {}, &Repeat::longest_delay_seconds);
  return transformed(repeats, [&](const Repeat& repeat) {
    double delay = excused == Excused::isolated_steps ? repeat.isolated_delay_seconds : 0;
    if (excused == Excused::one_step && &repeat == &*most_delayed) delay = repeat.longest_delay_seconds;
    return delay == 0 ? repeat.samples_per_second : repeat.samples_per_second / (1 - delay / repeat.total_seconds);
  });
}

std::optional<double> Performance::samples_per_second(Excused excused) const {
  return repeats.empty() ? std::nullopt : std::optional(mean(throughputs(excused)));
}

std::optional<double> Performance::step_seconds() const {
  return repeats.empty() ? std::nullopt : std::optional(mean(transformed(repeats, &Repeat::step_seconds)));
}

std::size_t timed_steps(const TrainingTest& test, std::size_t repeat) {
  if (test.summarised) return timed_steps_in_windows(test, repeat);
  std::size_t steps = std::min(test.steps(), static_cast<std::size_t>(test.steps_run.at(repeat)));
  for (std::size_t rank = 0; rank < test.ranks.size(); ++rank) {
    const auto row = test.row(test.step_seconds, repeat, rank).first(steps);
    steps = static_cast<std::size_t>(std::ranges::find_if_not(row, is_timed) - row.begin());
  }
  return steps;
}

Performance measure(const TrainingTest& test, const Results& results, const TrendRules& rules) {
  const std::vector<Rank>& ranks = results.ranks;
  std::vector<std::size_t> steps_by_repeat(test.repeats());
  for (std::size_t repeat = 0; repeat < test.repeats(); ++repeat) steps_by_repeat[repeat] = timed_steps(test, repeat);
  const auto late = outlying_steps_by_group(test, ranks.size());
  const auto all_late = transformed(test.outlying_steps, [](const OutlyingStep& step) { return &step; });
  Performance whole = measure_group({test, 0, test.ranks.size(), all_late}, steps_by_repeat, ranks, rules);
  const auto size = static_cast<std::size_t>(test.world_size());
  for (std::size_t first = 0; test.groups > 1 && first < test.ranks.size(); first += size)
    whole.groups.push_back(measure_group({test, first, size, late[first / size]}, steps_by_repeat, ranks, rules));

  if (test.routed_choices > 0) whole.dropped_share = test.dropped_choices / test.routed_choices;

  const auto solo = timed_solo_steps(test);
  if (solo.empty()) return whole;
  if (const auto step = whole.step_seconds(); step && test.world_size() > 1) {
    // Every rank waits for the slowest, and that wait is no fault of the links.
    whole.exposed_seconds = std::max(0.0, *step - std::ranges::max(transformed(solo, median)));
  }
  std::vector<double> seconds;
  for (const std::vector<double>& of_rank : solo) append(seconds, of_rank);
  const double usual_seconds = median(std::move(seconds));
  const std::map<int, double> own_seconds = solo_seconds_by_rank(test, results.probes, solo);
  const auto add_solo = [&](Performance& group) {
    const double longest = std::ranges::max(transformed(group.ranks, [&](int rank) { return own_seconds.at(rank); }));
    group.solo_throughputs.push_back(test.workload.batch_size_per_gpu / usual_seconds);
    group.slowest_solo_throughputs.push_back(test.workload.batch_size_per_gpu / longest);
  };
  add_solo(whole);
  std::ranges::for_each(whole.groups, add_solo);
  return whole;
}

Performance measure(const Summary& summary, double tolerance) {
  Performance performance{.name = fmt::format("{}-{}", summary.workload.model, summary.world_size),
                          .workload = summary.workload,
                          .world_size = summary.world_size,
                          .imported = true,
                          .on_gpu = summary.on_gpu(),
                          .gpu_name = summary.on_gpu() ? summary.gpu_name : "cpu",
                          .device = summary.device,
                          .backend = summary.backend};
  Repeat repeat{.samples_per_second = summary.samples_per_second,
                .step_seconds = summary.step_seconds.value_or(performance.global_batch() / summary.samples_per_second),
                .total_seconds = summary.total_seconds.value_or(0)};
  if (summary.step_seconds) {
    const double derived = performance.global_batch() / *summary.step_seconds;
    performance.inconsistency = std::abs(summary.samples_per_second / derived - 1);
    if (*performance.inconsistency > tolerance) repeat.samples_per_second = derived;
  }
  performance.repeats.push_back(repeat);
  return performance;
}

void merge(Performance& into, const Performance& other) {
  if (into.joules_per_sample && other.joules_per_sample) {
    const double share =
        static_cast<double>(other.repeats.size()) / static_cast<double>(into.repeats.size() + other.repeats.size());
    into.joules_per_sample = std::lerp(*into.joules_per_sample, *other.joules_per_sample, share);
  } else {
    into.joules_per_sample.reset();
  }
  const int earlier_runs = into.repeats.empty() ? 0 : into.repeats.back().run + 1;
  for (const Repeat& repeat : other.repeats) into.repeats.emplace_back(repeat).run += earlier_runs;
  append(into.solo_throughputs, other.solo_throughputs);
  append(into.slowest_solo_throughputs, other.slowest_solo_throughputs);
  into.drift = std::max(into.drift, other.drift);
  into.exposed_seconds = std::max(into.exposed_seconds, other.exposed_seconds);
  into.dropped_share = std::max(into.dropped_share, other.dropped_share);
  into.jitter = std::max(into.jitter, other.jitter);
  into.inconsistency = std::max(into.inconsistency, other.inconsistency);
  into.file.clear();
  if (into.ranks != other.ranks) into.ranks.clear();
}

std::string workload_difference(const Workload& one, const Workload& other) {
  if (one.model != other.model) return "model";
  if (one.size != other.size) return "size";
  if (one.batch_size_per_gpu != other.batch_size_per_gpu) return "batch size";
  const bool equal_shape =
      one.seq_length == other.seq_length && one.num_classes == other.num_classes && one.layers == other.layers;
  if (!equal_shape && !(one.default_shape && other.default_shape)) return "shape";
  if (one.shape_changes != other.shape_changes) return "shape";
  if (one.accumulate != other.accumulate) return "accumulation";
  if (one.recompute != other.recompute) return "recomputation";
  if (one.expert_group != other.expert_group) return "expert group";
  if (one.gradient_buckets != other.gradient_buckets) return "gradient buckets";
  if (one.shard != other.shard || one.shard_group != other.shard_group) return "sharding";
  if (one.checked != other.checked) return "checking";
  // A form of attention that is not stated is taken to be the GPU's usual one, which a fall-back is not.
  const bool equal_attention = one.attention.empty() || other.attention.empty()
                                   ? one.attention_fallback.empty() && other.attention_fallback.empty()
                                   : one.attention == other.attention;
  if (!equal_attention) return "attention";
  // A precision that is not stated is taken to be the default.
  const bool unstated = one.precision.empty() || other.precision.empty();
  const bool equal_precision =
      unstated ? one.default_precision && other.default_precision : one.precision == other.precision;
  return equal_precision ? "" : "precision";
}

}  // namespace gpuaccept::analysis
