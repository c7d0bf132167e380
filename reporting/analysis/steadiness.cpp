#include "reporting/analysis/steadiness.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "reporting/analysis/statistics.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

/// Returns the place whose steps took longest, and sets the repeat's total to that time.
std::size_t find_slowest_place(const GroupOfTest& group, const auto& seconds_at, RepeatSteps& repeat) {
  std::size_t slowest = group.first_place;
  for (std::size_t place = group.first_place; place < group.first_place + group.places; ++place) {
    const double seconds = seconds_at(place);
    if (seconds <= repeat.total_seconds) continue;
    repeat.total_seconds = seconds;
    slowest = place;
  }
  return slowest;
}

RepeatSteps read_single_steps(const GroupOfTest& group, std::size_t repeat, std::size_t steps) {
  const TrainingTest& test = group.test;
  const auto steps_at = [&](std::size_t place) { return test.row(test.step_seconds, repeat, place).first(steps); };
  const auto seconds_at = [&](std::size_t place) {
    return std::accumulate(steps_at(place).begin(), steps_at(place).end(), 0.0);
  };
  RepeatSteps read;
  const std::size_t place = find_slowest_place(group, seconds_at, read);
  const std::span<const float> seconds = steps_at(place);
  read.usual_step_seconds = median({seconds.begin(), seconds.end()});
  read.paces.reserve(steps);
  for (std::int64_t step = 0; step < std::ssize(seconds); ++step) {
    const float own = seconds[step];
    read.paces.push_back({{.first_step = step, .steps = 1}, {.mean_seconds = own, .longest_seconds = own}});
    if (own <= late_factor * read.usual_step_seconds) continue;
    read.late_steps.push_back({.step = step, .rank = test.ranks[place], .seconds = own});
    read.delay_seconds += own - read.usual_step_seconds;
  }
  return read;
}

RepeatSteps read_windows(const GroupOfTest& group, std::size_t repeat, std::size_t steps) {
  const TrainingTest& test = group.test;
  std::vector<std::size_t> windows;
  for (std::size_t at = 0; at < test.windows.size(); ++at) {
    const StepWindow& window = test.windows[at];
    if (std::cmp_equal(window.repeat, repeat) && std::cmp_less(window.first_step, steps)) windows.push_back(at);
  }
  const auto seconds_at = [&](std::size_t place) {
    double seconds = 0;
    for (const std::size_t at : windows) seconds += Pace{test.windows[at], test.cell(at, place)}.total_seconds();
    return seconds;
  };
  RepeatSteps read;
  const std::size_t place = find_slowest_place(group, seconds_at, read);
  for (const std::size_t at : windows) {
    read.paces.push_back({test.windows[at], test.cell(at, place)});
    read.delay_seconds += test.cell(at, place).delay_seconds;
  }
  read.usual_step_seconds = median(transformed(read.paces, &Pace::usual_seconds));
  for (const OutlyingStep* step : group.outlying_steps) {
    const bool is_late = std::isfinite(step->loss);  // the others are kept for their loss
    if (is_late && std::cmp_equal(step->repeat, repeat)) read.late_steps.push_back(*step);
  }
  return read;
}

/// What one or two late steps in a row lost. Two ranks may have met one pause in different steps, and then only the
/// longer step counts.
double delay_of(std::span<const OutlyingStep> in_a_row, double usual_seconds) {
  const double first = in_a_row.front().seconds - usual_seconds;
  if (in_a_row.size() == 1) return first;
  const double second = in_a_row.back().seconds - usual_seconds;
  return in_a_row.front().rank == in_a_row.back().rank ? first + second : std::max(first, second);
}

}  // namespace

RepeatSteps steps_of_repeat(const GroupOfTest& group, std::size_t repeat, std::size_t steps) {
  return group.test.summarised ? read_windows(group, repeat, steps) : read_single_steps(group, repeat, steps);
}

IsolatedDelays isolated_delays_of(const RepeatSteps& repeat) {
  IsolatedDelays delays;
  for (std::span<const OutlyingStep> late = repeat.late_steps; !late.empty();) {
    std::size_t in_a_row = 1;
    while (in_a_row < late.size() && late[in_a_row].step == late[in_a_row - 1].step + 1) ++in_a_row;
    if (in_a_row <= 2) {
      const double delay = delay_of(late.first(in_a_row), repeat.usual_step_seconds);
      delays.total_seconds += delay;
      delays.longest_seconds = std::max(delays.longest_seconds, delay);
    }
    late = late.subspan(in_a_row);
  }
  // The late steps of several ranks cannot have cost this one more than its own did.
  delays.total_seconds = std::min(delays.total_seconds, repeat.delay_seconds);
  delays.longest_seconds = std::min(delays.longest_seconds, delays.total_seconds);
  return delays;
}

std::optional<double> drift_of(std::span<const Pace> paces) {
  if (paces.size() < 2) return std::nullopt;
  const std::size_t tenth = std::max<std::size_t>(1, paces.size() / 10);
  const double first = median(transformed(paces.first(tenth), &Pace::usual_seconds));
  const double last = median(transformed(paces.last(tenth), &Pace::usual_seconds));
  return last / first - 1;
}

double jitter_of(std::span<const Pace> paces) {
  double steps = 0;
  double sum = 0;
  double longest = 0;
  for (const Pace& pace : paces) {
    steps += pace.steps();
    sum += pace.total_seconds();
    longest = std::max<double>(longest, pace.cell.longest_seconds);
  }
  const bool leaves_one_out = longest > late_factor * sum / steps;
  if (leaves_one_out) {
    steps -= 1;
    sum -= longest;
  }
  const double mean_seconds = sum / steps;
  double squares = leaves_one_out ? -std::pow(longest - mean_seconds, 2) : 0;
  for (const Pace& pace : paces) {
    const double offset = pace.cell.mean_seconds - mean_seconds;
    squares += pace.steps() * (offset * offset + std::pow(pace.cell.deviation_seconds, 2));
  }
  return std::sqrt(std::max(0.0, squares / steps)) / mean_seconds;
}

}  // namespace gpuaccept::analysis
