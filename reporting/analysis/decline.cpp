#include "reporting/analysis/decline.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <tuple>

#include <boost/math/distributions/students_t.hpp>

#include "reporting/analysis/statistics.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

using Series = std::span<Observation>;

/// Sorts them by the key and then by time, and gives the stretches that share a key.
std::vector<Series> grouped_by(Series all, const auto& key) {
  std::ranges::sort(all, {}, [&](const Observation& each) { return std::pair(std::invoke(key, each), each.run); });
  std::vector<Series> groups;
  for (std::size_t first = 0, end = 0; first < all.size(); first = end) {
    while (end < all.size() && std::invoke(key, all[end]) == std::invoke(key, all[first])) ++end;
    groups.push_back(all.subspan(first, end - first));
  }
  return groups;
}

/// Returns the median that it took off.
double centre(Series series) {
  const double middle = median(transformed(series, &Observation::value));
  for (Observation& each : series) each.value -= middle;
  return middle;
}

/// The same, but each loses the median of the others. Among a few, its own pull on the median would shrink the usual
/// values and not the rare ones, which would then look rarer than they are.
double centre_on_the_others(Series series) {
  std::vector<double> sorted = transformed(series, &Observation::value);
  std::ranges::sort(sorted);
  const std::size_t others = sorted.size() - 1;
  for (Observation& each : series) {
    const auto other = [&](std::size_t place) { return sorted[sorted[place] < each.value ? place : place + 1]; };
    const double median_of_others = (other((others - 1) / 2) + other(others / 2)) / 2;
    each.value -= median_of_others;
    each.shared += median_of_others;
  }
  return median(std::move(sorted));
}

struct Noise {
  double deviation;
  double freedom;
};

/// From the changes between neighbouring runs, of which a real loss spoils only one.
std::vector<double> changes_in(Series series) {
  std::vector<double> changes;
  for (std::size_t at = 1; at < series.size(); ++at)
    changes.push_back(std::abs(series[at].value - series[at - 1].value) / std::sqrt(2));
  return changes;
}

double deviation_of(const std::vector<double>& changes) {
  constexpr double median_deviations = 0.6745;
  const double farthest = 4 * median(changes) / median_deviations;
  double squares = 0;
  double count = 0;
  for (const double change : changes) {
    squares += change <= farthest ? change * change : 0;
    count += change <= farthest ? 1 : 0;
  }
  return std::sqrt(squares / count);
}

Noise pooled_noise(const std::vector<Series>& parts, double usual) {
  constexpr double prior_freedom = 8;
  constexpr double freedom_of_a_change = 2.0 / 3;  // neighbouring ones share a run
  constexpr std::size_t parts_with_own_noise = 8;
  std::vector<double> changes;
  std::set<int> runs;
  for (const Series series : parts) {
    append(changes, changes_in(series));
    for (const Observation& each : series.subspan(1)) runs.insert(each.run);
  }
  // Nothing was taken off what a few parts have in common, so each run may tell of the noise only once.
  const double freedom =
      freedom_of_a_change * static_cast<double>(parts.size() < parts_with_own_noise ? runs.size() : changes.size());
  const double variance =
      (freedom * std::pow(deviation_of(changes), 2) + prior_freedom * usual * usual) / (freedom + prior_freedom);
  // Real GPUs repeated within about a quarter of the usual noise. Less is no measurement's.
  return {std::max(std::sqrt(variance), usual / 4), freedom + prior_freedom};
}

/// The chance that noise alone gives a `t` as large as this.
double chance_of(double t, double freedom) { return t > 0 ? cdf(complement(boost::math::students_t(freedom), t)) : 1; }

struct Fit {
  double signal = 0;  ///< the loss over its standard error, at a noise of 1
  double loss = 0;
  double level_before = 0;
  std::size_t first = 0;  ///< the first value after the step
  bool is_line = false;
};

/// A step down after the `first` values, which add up to `sum_before`.
Fit step_fit(const std::vector<double>& values, std::size_t first, double sum_before, double total) {
  const auto before = static_cast<double>(first);
  const auto after = static_cast<double>(values.size() - first);
  const double loss = sum_before / before - (total - sum_before) / after;
  return {loss * std::sqrt(before * after / (before + after)), loss, sum_before / before, first};
}

/// A straight line has no step, so the caller says from which value on the loss shows.
Fit line_fit(const std::vector<double>& values, std::size_t first) {
  const auto count = static_cast<double>(values.size());
  double slope = 0;
  for (std::size_t at = 0; at < values.size(); ++at) slope += (static_cast<double>(at) - (count - 1) / 2) * values[at];
  const double leverage = count * (count * count - 1) / 12;
  const double loss = -slope / leverage * (count - 1);
  return {-slope / std::sqrt(leverage), loss, mean(values) + loss / 2, first, true};
}

/// The best of all the steps down, and of the straight line.
Fit best_fit(const std::vector<double>& values) {
  const double total = std::accumulate(values.begin(), values.end(), 0.0);
  Fit best;
  double sum_before = 0;
  for (std::size_t first = 1; first < values.size(); ++first) {
    sum_before += values[first - 1];
    const Fit step = step_fit(values, first, sum_before, total);
    if (step.signal > best.signal) best = step;
  }
  const Fit line = line_fit(values, best.first);
  return line.signal > best.signal ? line : best;
}

/// Fits other values of the same runs with the shape that `fit` has.
Fit same_shape_fit(const Fit& fit, const std::vector<double>& values) {
  if (fit.is_line) return line_fit(values, fit.first);
  const auto sum_of_first = [&](std::size_t count) {
    return std::accumulate(values.begin(), values.begin() + static_cast<std::ptrdiff_t>(count), 0.0);
  };
  return step_fit(values, fit.first, sum_of_first(fit.first), sum_of_first(values.size()));
}

bool is_lasting_loss(const Fit& fit, double last_value, double least_loss) {
  const bool has_come_back = fit.level_before - last_value < fit.loss / 3;
  return fit.loss >= least_loss && !has_come_back;
}

}  // namespace

Levels split_levels(std::vector<Observation> observations, const std::vector<int>& day_of_run) {
  constexpr std::size_t least_hosts = 5;
  constexpr std::size_t least_parts = 4;
  Levels levels;
  for (const Series series : grouped_by(observations, &Observation::part)) {
    centre(series);
    if (series.size() > 1) append(levels.parts, series);
  }
  const auto spans_the_fleet = [](Series series) {
    return grouped_by(series, &Observation::host).size() >= least_hosts;
  };
  std::vector<int> round_of_run(day_of_run.size());
  for (const Series run : grouped_by(levels.parts, &Observation::run)) {
    const int number = run.front().run;
    round_of_run[number] = spans_the_fleet(run) ? number : -1 - day_of_run[number];
  }
  for (const Series round : grouped_by(levels.parts, [&](const Observation& each) { return round_of_run[each.run]; })) {
    const int first_run = round.front().run;
    if (spans_the_fleet(round)) levels.fleet.push_back({first_run, 0, 0, centre_on_the_others(round)});
    for (const Series host :
         grouped_by(round, [](const Observation& each) { return std::pair(each.host, each.run); })) {
      const Observation& first = host.front();
      if (host.size() < least_parts) continue;
      const double of_fleet = median(transformed(host, &Observation::shared));
      levels.hosts.push_back({first.run, first.host, first.host, centre_on_the_others(host), of_fleet});
    }
  }
  return levels;
}

std::vector<Loss> find_losses(std::vector<Observation> observations, const LossSearch& search) {
  std::vector<Series> parts = grouped_by(observations, &Observation::part);
  std::erase_if(parts, [](Series series) { return series.size() < 2; });
  if (parts.empty()) return {};
  const Noise noise = pooled_noise(parts, search.usual_noise);
  std::vector<Loss> losses;
  for (const Series series : parts) {
    const Fit fit = best_fit(transformed(series, &Observation::value));
    if (!is_lasting_loss(fit, series.back().value, search.least_loss)) continue;
    const Fit own_fit = same_shape_fit(fit, transformed(series, &Observation::own_value));
    if (!is_lasting_loss(own_fit, series.back().own_value(), search.least_loss)) continue;
    // A part that is far jumpier than the others is held to its own noise.
    constexpr std::size_t runs_for_own_noise = 8;
    const double own = series.size() < runs_for_own_noise ? 0 : deviation_of(changes_in(series));
    const double deviation = own > 4 * noise.deviation ? own : noise.deviation;
    // Neighbouring steps are much the same test, so past a dozen their number counts only by its logarithm.
    const auto runs = static_cast<double>(series.size());
    const double tests = static_cast<double>(parts.size()) * std::min(runs, 3.5 * std::log2(runs));
    if (chance_of(fit.signal / deviation, noise.freedom) * tests < search.false_alarms)
      losses.push_back({series.front().part, series[fit.first].run, 1 - std::exp(-std::min(fit.loss, own_fit.loss))});
  }
  return losses;
}

}  // namespace gpuaccept::analysis
