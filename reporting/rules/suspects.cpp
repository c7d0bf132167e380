#include "reporting/rules/suspects.hpp"

#include <algorithm>
#include <cmath>

#include "reporting/criteria/hardware.hpp"
#include "reporting/rules/helpers.hpp"

namespace gpuaccept::acceptance {
namespace {

using analysis::PeerComparison;

constexpr int most_rechecks = 3;
constexpr int most_noisy_rechecks = 6;

std::map<int, PeerComparison> comparisons_among(const Results& results, const analysis::Measure& measure,
                                                const analysis::Readings& readings, bool noisy) {
  std::map<std::string, std::vector<int>> by_model;
  for (const auto& [rank, reading] : readings) by_model[results.ranks[rank].gpu_name].push_back(rank);
  std::map<int, PeerComparison> comparisons;
  for (const auto& [model, ranks] : by_model) {
    if (ranks.size() < 2 || !are_peers(*measure.kind, model)) continue;
    std::vector<analysis::Rate> typical, fastest;
    for (const int rank : ranks) {
      typical.push_back(readings.at(rank).typical);
      fastest.push_back({readings.at(rank).fastest});
    }
    const std::vector<PeerComparison> by_typical = analysis::compare_with_peers(typical);
    const std::vector<PeerComparison> by_fastest = analysis::compare_with_peers(fastest);
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      // Other work can spoil a rank's median, or leave a peer one lucky sample. A slow device is behind in both.
      const bool excused = noisy && by_fastest[i].shortfall < by_typical[i].shortfall;
      comparisons[ranks[i]] = excused ? by_fastest[i] : by_typical[i];
    }
  }
  return comparisons;
}

/// Noise hides faults as well as faking them, so a noisy measure is rechecked from half its limit.
bool worth_rechecking(const PeerComparison& comparison, const PeerReview& review) {
  if (review.noisy) return review.thresholds.front().crossed_by(2 * comparison.shortfall);
  return stands_out(comparison, review.thresholds);
}

Suspect::State state_after_recheck(const PeerComparison& comparison, const PeerReview& review) {
  using enum Suspect::State;
  if (stands_out(comparison, review.thresholds)) return comparison.shortfall > comparison.noise ? confirmed : unsure;
  return !review.noisy && review.thresholds.front().crossed_by(comparison.shortfall + comparison.noise) ? unsure
                                                                                                        : cleared;
}

bool needs_recheck(const PeerReview& review, int rechecks) {
  if (rechecks >= (review.noisy ? most_noisy_rechecks : most_rechecks)) return false;
  return std::ranges::any_of(review.suspects, [&](const Suspect& suspect) {
    if (suspect.state == Suspect::State::untested) return rechecks == 0;
    return review.noisy ? worth_rechecking(suspect.comparison, review) : suspect.state == Suspect::State::unsure;
  });
}

/// The worst suspects, and as many ordinary ranks to hold them to. Few, since each takes a turn of the whole job.
std::vector<int> ranks_to_recheck_alone(const PeerReview& review) {
  constexpr std::size_t most_suspects = 4;
  std::vector<int> ranks;
  for (const Suspect& suspect : review.suspects) {
    if (ranks.size() < most_suspects) ranks.push_back(suspect.rank);
  }
  std::multimap<double, int> by_distance_from_median;
  for (const auto& [rank, comparison] : review.comparisons) {
    if (!worth_rechecking(comparison, review)) by_distance_from_median.emplace(std::abs(comparison.shortfall), rank);
  }
  const std::size_t wanted = ranks.size() + std::max<std::size_t>(ranks.size(), 2);
  for (const auto& [distance, rank] : by_distance_from_median) {
    if (ranks.size() < wanted) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace

bool are_peers(const ProbeKind& kind, const std::string& gpu_name) {
  return kind.compared_with == Peers::same_model || has_nvlink(gpu_name);
}

PeerReview review_peers(const Results& results, const analysis::Measure& measure, const Policy& policy) {
  PeerReview review{.noisy = on_cpus(results.ranks) || (measure.size == "tiny" && measure.test.empty())};
  review.thresholds = review.noisy ? Thresholds{policy.threshold(noisy_straggler_fails)}
                                   : policy.thresholds(straggler_fails, straggler_warns);
  review.comparisons = comparisons_among(results, measure, measure.first, review.noisy);
  const std::map<int, PeerComparison> again = comparisons_among(results, measure, measure.recheck, review.noisy);

  for (const auto& [rank, first] : review.comparisons) {
    const auto recheck = again.find(rank);
    if (worth_rechecking(first, review)) {
      review.suspects.push_back(recheck == again.end()
                                    ? Suspect{rank, Suspect::State::untested, first}
                                    : Suspect{rank, state_after_recheck(recheck->second, review), recheck->second});
    } else if (!review.noisy && recheck != again.end() &&
               review.thresholds.front().crossed_by(recheck->second.shortfall)) {
      // It fell behind only in another's recheck, as a GPU does once it is hot. That too must be seen twice.
      const auto state = measure.rechecks > 1 ? state_after_recheck(recheck->second, review) : Suspect::State::unsure;
      review.suspects.push_back({rank, state, recheck->second});
    }
  }
  std::ranges::stable_sort(review.suspects, std::greater{},
                           [&](const Suspect& suspect) { return review.comparisons.at(suspect.rank).shortfall; });
  return review;
}

std::vector<FloorComparison> review_floors(const Results& results, const analysis::Measure& measure,
                                           const Baseline& site) {
  const std::string key(measure.kind->rate_key);
  const auto floor_of = [&](const std::string& model) -> FloorComparison {
    if (const ProbeTable* table = site.find_probes(model, measure.size);
        table != nullptr && table->rates.contains(key)) {
      return {.floor = table->rates.at(key), .from_site = true};
    }
    const GpuModel* known = measure.size == "full" ? find_gpu(model) : nullptr;
    return {.floor = known != nullptr && known->floors.contains(key) ? known->floors.at(key) : 0};
  };
  std::map<std::string, FloorComparison> by_model;
  std::vector<FloorComparison> comparisons;
  for (const auto& [rank, reading] : measure.first) {
    if (!results.ranks[rank].has_gpu()) continue;
    const std::string& model = results.ranks[rank].gpu_name;
    if (!by_model.contains(model)) by_model[model] = floor_of(model);
    FloorComparison comparison = by_model[model];
    if (comparison.floor == 0) continue;
    const auto recheck = measure.recheck.find(rank);
    comparison.rank = rank;
    comparison.rate =
        std::max(reading.typical.value, recheck == measure.recheck.end() ? 0 : recheck->second.typical.value);
    comparisons.push_back(comparison);
  }
  return comparisons;
}

std::vector<Recheck> plan_rechecks(const Results& results, const Criteria& criteria, const std::string& test) {
  if (results.is_rehearsal()) return {};
  const Thresholds thresholds = criteria.policy.thresholds(floor_fails, floor_warns);
  const auto under_floor = [&](const FloorComparison& comparison) {
    return crosses_any(thresholds, comparison.shortfall());
  };
  std::vector<Recheck> rechecks;
  for (const analysis::Measure& measure : analysis::measures_of(results, test)) {
    const PeerReview review = review_peers(results, measure, criteria.policy);
    if (needs_recheck(review, measure.rechecks) ||
        (measure.rechecks == 0 && std::ranges::any_of(review_floors(results, measure, criteria.site), under_floor))) {
      rechecks.push_back({std::string(measure.kind->name), measure.rechecks + 1,
                          on_cpus(results.ranks) ? ranks_to_recheck_alone(review) : std::vector<int>{}});
    }
  }
  return rechecks;
}

}  // namespace gpuaccept::acceptance
