#include "reporting/results/results.hpp"

#include <algorithm>
#include <cstring>

namespace gpuaccept {

bool ran_to_the_end(const TrainingTest& test) {
  for (std::size_t repeat = 0; repeat < test.repeats(); ++repeat) {
    if (test.steps_run[repeat] == 0 || test.steps_run[repeat] < test.steps_planned[repeat]) return false;
  }
  return test.repeats() > 0;
}

std::set<std::string> hosts_of(const Results& results) {
  std::set<std::string> hosts;
  for (const Rank& rank : results.ranks) hosts.insert(rank.host);
  return hosts;
}

std::size_t longest_repeat(const TrainingTest& test) {
  return test.steps_run.empty() ? 0 : static_cast<std::size_t>(std::ranges::max(test.steps_run));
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

}  // namespace gpuaccept
