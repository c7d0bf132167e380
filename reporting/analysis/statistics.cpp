#include "reporting/analysis/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace gpuaccept::analysis {
namespace {

/// A normal distribution's quartiles lie this many standard deviations from its median.
constexpr double quartile_deviations = 0.6745;

/// The least of n normal values lies about sqrt(2 ln n) deviations out. With the usual margin, about one fleet in a
/// thousand has a part that lies further: 3.5 deviations for 8 parts, and 5 for 4,096.
double deviations_of_the_slowest(std::size_t parts, const PeerRules& rules) {
  return std::sqrt(2 * std::log(std::max(1.0, rules.spread_margin) * static_cast<double>(parts)));
}

const Rate& upper_median(std::span<const Rate> sorted) { return sorted[sorted.size() / 2]; }

/// Taken from the faster half alone, so that slow parts cannot widen the spread that would excuse them.
double healthy_spread(std::span<const Rate> sorted, const PeerRules& rules) {
  if (static_cast<double>(sorted.size()) < rules.least_parts_for_spread) return 0;
  const double deviation = (sorted[sorted.size() * 3 / 4].value / upper_median(sorted).value - 1) / quartile_deviations;
  return deviation * deviations_of_the_slowest(sorted.size(), rules);
}

/// The relative standard deviation of one measurement, as the repeats of the usual part show it. Most parts must have
/// been repeated, or a few erratic ones would excuse themselves.
std::optional<double> scatter_of_repeats(std::span<const Rate> rates) {
  std::vector<double> scatters;
  for (const Rate& rate : rates) {
    if (rate.scatter) scatters.push_back(*rate.scatter);
  }
  if (2 * scatters.size() <= rates.size()) return std::nullopt;
  return median(std::move(scatters));
}

/// The relative standard deviation between the parts, as each side of their median shows it. A slow or a fast minority
/// widens one side only. Both are 0 for few parts.
struct Sides {
  double narrower = 0;
  double wider = 0;
};

Sides deviations_between(std::span<const Rate> sorted, const PeerRules& rules) {
  if (static_cast<double>(sorted.size()) < rules.least_parts_for_spread) return {};
  const double middle = upper_median(sorted).value;
  const double above = std::log(sorted[sorted.size() * 3 / 4].value / middle) / quartile_deviations;
  const double below = std::log(middle / sorted[sorted.size() / 4].value) / quartile_deviations;
  return {std::min(above, below), std::max(above, below)};
}

/// Without repeats, the differences between the parts stand in for them, if they are wide on both sides.
double scatter_between_parts(std::span<const Rate> sorted, const PeerRules& rules) {
  const Sides sides = deviations_between(sorted, rules);
  const bool wide_on_both_sides = sides.narrower * deviations_of_the_slowest(sorted.size(), rules) > rules.least_lead;
  return wide_on_both_sides ? sides.wider : 0;
}

/// The shortfall that the test's own scatter excuses; 0 if the warning limit already covers that.
double excused_by_scatter(std::span<const Rate> sorted, const PeerRules& rules) {
  const std::optional<double> of_repeats = scatter_of_repeats(sorted);
  const double deviation = of_repeats ? *of_repeats : scatter_between_parts(sorted, rules);
  const double unluckiest_share = std::exp(-deviation * deviations_of_the_slowest(sorted.size(), rules));
  if (1 - unluckiest_share <= rules.least_lead) return 0;
  return 1 - unluckiest_share * (1 - rules.least_lead);
}

/// The largest group of parts that are ahead of the median and agree with each other. It may be empty.
std::span<const Rate> largest_fast_group(std::span<const Rate> sorted, const PeerRules& rules) {
  const double middle = upper_median(sorted).value;
  std::span<const Rate> largest;
  for (auto slowest = sorted.begin(); slowest != sorted.end(); ++slowest) {
    // The group as a whole must lead by the limit, so its slower members may lead by less.
    if (1 - middle / slowest->value < rules.least_lead * rules.share_of_lead) continue;
    const auto end = std::ranges::upper_bound(sorted, slowest->value * (1 + rules.agree_within), {}, &Rate::value);
    const std::span<const Rate> group(slowest, end);
    if (group.size() >= largest.size()) largest = group;
  }
  return largest;
}

/// The fast group, if it meets the rules; else all the parts.
std::span<const Rate> reference_group(std::span<const Rate> sorted, double scatter, const PeerRules& rules) {
  const std::span<const Rate> fast = largest_fast_group(sorted, rules);
  const auto size = static_cast<double>(fast.size());
  if (fast.empty() || size < rules.least_fast_parts) return sorted;
  if (size < rules.least_fast_share * static_cast<double>(sorted.size())) return sorted;
  const double lead = 1 - upper_median(sorted).value / upper_median(fast).value;
  return lead >= rules.least_lead && lead > scatter ? fast : sorted;
}

/// The standard deviation of ratios near 1, from whichever half of them lies closer together.
double steadier_deviation(std::vector<double> ratios) {
  std::ranges::sort(ratios);
  const std::size_t half = ratios.size() / 2;
  const double lower = ratios[half - 1] - ratios[half / 2];
  const double upper = ratios[ratios.size() - 1 - half / 2] - ratios[ratios.size() - half];
  // Each is only an estimate, so the wider counts unless it is far wider.
  constexpr double most_lopsided = 3;
  return std::min(std::max(lower, upper), most_lopsided * std::min(lower, upper)) / quartile_deviations;
}

/// The positions of the parts that `reference` is behind by `lead` or more.
std::vector<std::size_t> parts_ahead(std::span<const Rate> rates, double reference, double lead) {
  std::vector<std::size_t> ahead;
  for (std::size_t part = 0; part < rates.size(); ++part) {
    if (1 - reference / rates[part].value >= lead) ahead.push_back(part);
  }
  return ahead;
}

}  // namespace

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double median(std::vector<double> values) {
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::nth_element(values.begin(), middle, values.end());
  if (values.size() % 2 == 1) return *middle;
  return (*std::max_element(values.begin(), middle) + *middle) / 2;
}

double relative_range(std::span<const double> values) {
  const auto [least, most] = std::ranges::minmax(values);
  return (most - least) / mean(values);
}

double relative_deviation(std::span<const double> values) {
  const double centre = mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - centre) * (value - centre);
  return std::sqrt(squares / static_cast<double>(values.size())) / centre;
}

Rate typical_rate(std::span<const double> samples) {
  std::vector<double> values(samples.begin(), samples.end());
  const double middle = median(values);
  for (double& value : values) value = std::abs(value - middle);
  const double deviation = median(std::move(values)) / quartile_deviations;
  const double error = median_inefficiency * deviation / std::sqrt(static_cast<double>(samples.size())) / middle;
  return {middle, error, samples.size() > 1 ? std::optional(error) : std::nullopt};
}

Rate best_of_repeats(std::span<const double> repeats) {
  Rate best{std::ranges::max(repeats)};
  std::vector<double> changes;
  for (std::size_t at = 1; at < repeats.size(); ++at)
    changes.push_back(std::abs(std::log(repeats[at] / repeats[at - 1])));
  // The difference of two measurements scatters sqrt(2) times as widely as each.
  if (!changes.empty()) best.scatter = median(std::move(changes)) / quartile_deviations / std::numbers::sqrt2;
  return best;
}

PeerComparison PeerGroupRate::compare(const Rate& part) const {
  const double ratio = part.value / rate.value;
  const double relative_error = std::hypot(part.relative_error, rate.relative_error);
  return {rate.value, 1 - ratio, ratio * standard_errors * relative_error, spread, scatter};
}

PeerGroupRate find_peers(std::span<const Rate> rates, const PeerRules& rules) {
  std::vector<Rate> sorted(rates.begin(), rates.end());
  std::ranges::sort(sorted, {}, &Rate::value);
  PeerGroupRate peers{.scatter = excused_by_scatter(sorted, rules), .standard_errors = rules.standard_errors};
  const std::span<const Rate> reference = reference_group(sorted, peers.scatter, rules);
  peers.rate = upper_median(reference);
  peers.rate.relative_error /= std::sqrt(std::max(1.0, static_cast<double>(reference.size()) - 1));
  peers.spread = healthy_spread(reference, rules);
  peers.scatter_hides_a_gap = peers.scatter > 0 && 1 - sorted.front().value / sorted.back().value >= rules.least_lead;

  const double healthy_lead =
      deviations_between(reference, rules).narrower * deviations_of_the_slowest(reference.size(), rules);
  const double lead = std::max({rules.least_lead, peers.scatter, healthy_lead});
  peers.faster_few = parts_ahead(rates, peers.rate.value, lead);
  // One or two parts are more easily ahead by chance.
  if (static_cast<double>(peers.faster_few.size()) < rules.least_fast_parts)
    peers.faster_few =
        parts_ahead(rates, peers.rate.value, std::max(rules.lead_factor_of_a_few * rules.least_lead, lead));
  if (!peers.faster_few.empty())
    peers.faster_rate = upper_median(std::span(sorted).last(peers.faster_few.size())).value;
  return peers;
}

Shifts find_shifts(std::span<const RatePair> parts, double least_change) {
  Shifts shifts;
  if (parts.empty()) return shifts;
  std::vector<double> ratios;
  std::vector<double> errors;
  for (const auto& [before, after] : parts) {
    ratios.push_back(after.value / before.value);
    errors.push_back(std::hypot(before.relative_error, after.relative_error));
  }
  const auto count = static_cast<double>(parts.size());
  const double middle = median(ratios);
  const double common_noise = std::max(least_change, 3 * median(errors) / std::sqrt(count));
  const auto with_the_middle = [&](double ratio) {
    return (ratio - 1) * std::copysign(1, middle - 1) > common_noise / 2;
  };
  if (parts.size() > 1 && std::abs(middle - 1) > common_noise &&
      static_cast<double>(std::ranges::count_if(ratios, with_the_middle)) >= 0.75 * count) {
    shifts.common = {middle - 1, common_noise};
  }

  // The furthest of n normal values lies about sqrt(2 ln n) deviations out; the margin is for a dozen measures at once.
  const double deviations = std::sqrt(2 * std::log(1024 * count));
  // Many parts' scatter shows the day's noise. It is taken from the steadier side of their median, lest a
  // slow half excuse itself.
  constexpr std::size_t least_parts = 8;
  constexpr double most_excused = 0.10;
  const double scatter = parts.size() < least_parts ? 0 : steadier_deviation(ratios);
  const double expected = shifts.common ? middle : 1;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    const double ratio = ratios[part] / expected;
    const double noise = std::max(
        {least_change, deviations * errors[part] * std::min(ratio, 1.0), std::min(deviations * scatter, most_excused)});
    if (std::abs(ratio - 1) > noise) shifts.apart.push_back({part, {ratios[part] - 1, noise}});
  }
  return shifts;
}

}  // namespace gpuaccept::analysis
