#include "reporting/results/results.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ctime>
#include <numeric>
#include <utility>

#include <fmt/format.h>

#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept {

bool ran_to_the_end(const TrainingTest& test) {
  for (std::size_t repeat = 0; repeat < test.repeats(); ++repeat) {
    if (test.steps_run[repeat] == 0 || test.steps_run[repeat] < test.steps_planned[repeat]) return false;
  }
  return test.repeats() > 0;
}

std::optional<double> unix_start_seconds(const Provenance& provenance) {
  std::tm time{};
  if (::strptime(provenance.start_time.c_str(), "%Y-%m-%dT%H:%M:%S", &time) == nullptr) return std::nullopt;
  return static_cast<double>(::timegm(&time));
}

std::set<std::string> hosts_of(const Results& results) {
  std::set<std::string> hosts;
  for (const Rank& rank : results.ranks) hosts.insert(rank.host);
  return hosts;
}

std::size_t longest_repeat(const TrainingTest& test) {
  return test.steps_run.empty() || test.summarised ? 0 : static_cast<std::size_t>(std::ranges::max(test.steps_run));
}

void resize_steps(TrainingTest& test, std::size_t steps) {
  const std::size_t rows = test.repeats() * test.ranks.size();
  const std::size_t before = test.steps();
  for (std::vector<float>* values : {&test.step_seconds, &test.loss}) {
    const auto move_row = [&](std::size_t row) {
      std::memmove(values->data() + row * steps, values->data() + row * before,
                   std::min(before, steps) * sizeof(float));
    };
    for (std::size_t row = 1; steps < before && row < rows; ++row) move_row(row);
    values->reserve(rows * steps);  // exactly, where resize() alone would double it
    values->resize(rows * steps);
    for (std::size_t row = rows; steps > before && row-- > 0;) {
      move_row(row);
      std::fill_n(values->data() + row * steps + before, steps - before, never_run);
    }
  }
}

void add_further_repeat(TrainingTest& test) {
  const std::size_t values = test.ranks.size() * test.steps();
  for (std::vector<float>* steps : {&test.step_seconds, &test.loss}) steps->insert(steps->end(), values, never_run);
  for (std::vector<double>* times : {&test.repeat_start_seconds, &test.repeat_end_seconds})
    times->insert(times->end(), test.ranks.size(), never_run);
  test.steps_planned.push_back(test.steps_planned.back());
  test.steps_run.push_back(0);
  ++test.further_repeats;
}

std::size_t steps_worth_storing(const TrainingTest& test) {
  constexpr std::size_t few_values = 1U << 17U;
  return test.step_seconds.size() <= few_values ? test.steps() : longest_repeat(test);
}

std::vector<double> step_start_seconds(const TrainingTest& test, std::size_t repeat, std::size_t rank) {
  const std::span<const float> all = test.row(test.step_seconds, repeat, rank);
  const auto timed = std::ranges::find_if(all, [](float step) { return !(step > 0); }) - all.begin();
  std::vector<double> starts(all.size(), NAN);
  const auto place = [&](const StepWindow& window, double most_stretch) {
    if (window.first_step >= timed) return;
    const auto steps = all.first(std::min(timed, window.first_step + window.steps)).subspan(window.first_step);
    const double span = window.end_seconds - window.start_seconds;
    const double stretch =
        span > 0 ? std::min(most_stretch, span / std::accumulate(steps.begin(), steps.end(), 0.0)) : 1;
    double seconds = window.start_seconds;
    for (std::size_t step = 0; step < steps.size(); seconds += stretch * steps[step++])
      starts[window.first_step + step] = seconds;
  };
  // Steps follow each other without a gap inside a window. Without windows, a repeat's pauses are shared among them.
  for (const StepWindow& window : test.windows) {
    if (std::cmp_equal(window.repeat, repeat)) place(window, 1);
  }
  const std::size_t row = repeat * test.ranks.size() + rank;
  if (test.windows.empty())
    place({0, 0, timed, test.repeat_start_seconds[row], test.repeat_end_seconds[row]}, HUGE_VAL);
  return starts;
}

std::vector<std::int64_t> checked_steps_by_rank(const Results& results) {
  std::vector<std::int64_t> steps(results.ranks.size());
  for (const TrainingTest& test : results.training) {
    for (std::size_t place = 0; place < test.checked_ranks.size(); ++place)
      steps[test.ranks[place]] += test.checked_ranks[place].checked_steps;
  }
  return steps;
}

std::string recipe_flags(const Workload& workload) {
  std::string flags;
  if (!workload.shape_changes.empty()) flags += " --shape " + shell_quoted(workload.shape_changes);
  if (workload.accumulate > 1) flags += fmt::format(" --accumulate {}", workload.accumulate);
  if (workload.recompute) flags += " --recompute";
  if (workload.expert_group > 0) flags += fmt::format(" --expert-group {}", workload.expert_group);
  if (workload.shard_group > 0) flags += fmt::format(" --shard-group {}", workload.shard_group);
  return flags;
}

std::vector<Phase> phases_of(const Results& results) {
  std::vector<Phase> phases = results.phases;
  for (const TrainingTest& test : results.training) {
    for (std::size_t repeat = 0; results.phases.empty() && repeat < test.repeats(); ++repeat) {
      const std::size_t row = repeat * test.ranks.size();
      const Phase phase{test.name, fmt::format("repeat {} of {}", repeat + 1, test.repeats()),
                        test.repeat_start_seconds[row], test.repeat_end_seconds[row]};
      if (phase.end_seconds > phase.start_seconds) phases.push_back(phase);
    }
  }
  std::ranges::stable_sort(phases, {}, &Phase::start_seconds);
  return phases;
}

const Phase* phase_of(const GpuSample& sample, const std::vector<Phase>& phases) {
  const double middle = (sample.start_seconds + sample.end_seconds) / 2;
  const auto later = std::ranges::upper_bound(phases, middle, {}, &Phase::start_seconds);
  return later != phases.begin() && middle <= (later - 1)->end_seconds ? &*(later - 1) : nullptr;
}

}  // namespace gpuaccept
