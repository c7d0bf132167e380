#include "reporting/rules/suspects.hpp"

#include <algorithm>
#include <cmath>

#include "reporting/criteria/hardware.hpp"
#include "reporting/rules/helpers.hpp"

namespace gpuaccept::acceptance {
namespace {

using analysis::PeerComparison;

constexpr int most_retests = 3;
constexpr int most_rough_retests = 6;

std::map<int, PeerComparison> standings_among(const Results& results, const analysis::Measure& measure,
                                              const analysis::Readings& readings, bool rough) {
  std::map<std::string, std::vector<int>> by_model;
  for (const auto& [rank, reading] : readings) by_model[results.ranks[rank].gpu_name].push_back(rank);
  std::map<int, PeerComparison> standings;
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
      const bool excused = rough && by_fastest[i].shortfall < by_typical[i].shortfall;
      standings[ranks[i]] = excused ? by_fastest[i] : by_typical[i];
    }
  }
  return standings;
}

/// Noise hides faults as well as faking them, so a rough measure is retested from half its limit.
bool worth_retesting(const PeerComparison& standing, const PeerReview& review) {
  if (review.rough) return review.thresholds.front().crossed_by(2 * standing.shortfall);
  return stands_out(standing, review.thresholds);
}

Suspect::State state_after_retest(const PeerComparison& standing, const PeerReview& review) {
  using enum Suspect::State;
  if (stands_out(standing, review.thresholds)) return standing.shortfall > standing.noise ? confirmed : unsure;
  return !review.rough && review.thresholds.front().crossed_by(standing.shortfall + standing.noise) ? unsure : cleared;
}

bool needs_retest(const PeerReview& review, int retests) {
  if (retests >= (review.rough ? most_rough_retests : most_retests)) return false;
  return std::ranges::any_of(review.suspects, [&](const Suspect& suspect) {
    if (suspect.state == Suspect::State::untested) return retests == 0;
    return review.rough ? worth_retesting(suspect.standing, review) : suspect.state == Suspect::State::unsure;
  });
}

/// The worst suspects, and as many ordinary ranks to hold them to. Few, since each takes a turn of the whole job.
std::vector<int> ranks_to_retest_alone(const PeerReview& review) {
  constexpr std::size_t most_suspects = 4;
  std::vector<int> ranks;
  for (const Suspect& suspect : review.suspects) {
    if (ranks.size() < most_suspects) ranks.push_back(suspect.rank);
  }
  std::multimap<double, int> by_distance_from_median;
  for (const auto& [rank, standing] : review.standings) {
    if (!worth_retesting(standing, review)) by_distance_from_median.emplace(std::abs(standing.shortfall), rank);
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
  PeerReview review{.rough = on_cpus(results.ranks) || (measure.size == "tiny" && measure.test.empty())};
  review.thresholds = review.rough ? Thresholds{policy.threshold(noisy_straggler_fails)}
                                   : policy.thresholds(straggler_fails, straggler_warns);
  review.standings = standings_among(results, measure, measure.first, review.rough);
  const std::map<int, PeerComparison> again = standings_among(results, measure, measure.retest, review.rough);

  for (const auto& [rank, first] : review.standings) {
    const auto retest = again.find(rank);
    if (worth_retesting(first, review)) {
      review.suspects.push_back(retest == again.end()
                                    ? Suspect{rank, Suspect::State::untested, first}
                                    : Suspect{rank, state_after_retest(retest->second, review), retest->second});
    } else if (!review.rough && retest != again.end() &&
               review.thresholds.front().crossed_by(retest->second.shortfall)) {
      // It fell behind only in another's retest, as a GPU does once it is hot. That too must be seen twice.
      const auto state = measure.retests > 1 ? state_after_retest(retest->second, review) : Suspect::State::unsure;
      review.suspects.push_back({rank, state, retest->second});
    }
  }
  std::ranges::stable_sort(review.suspects, std::greater{},
                           [&](const Suspect& suspect) { return review.standings.at(suspect.rank).shortfall; });
  return review;
}

std::vector<FloorStanding> review_floors(const Results& results, const analysis::Measure& measure,
                                         const Baseline& site) {
  const std::string key(measure.kind->rate_key);
  const auto floor_of = [&](const std::string& model) -> FloorStanding {
    if (const ProbeTable* table = site.find_probes(model, measure.size);
        table != nullptr && table->rates.contains(key)) {
      return {.floor = table->rates.at(key), .from_site = true};
    }
    const GpuModel* known = measure.size == "full" ? find_gpu(model) : nullptr;
    return {.floor = known != nullptr && known->floors.contains(key) ? known->floors.at(key) : 0};
  };
  std::map<std::string, FloorStanding> by_model;
  std::vector<FloorStanding> standings;
  for (const auto& [rank, reading] : measure.first) {
    if (!results.ranks[rank].has_gpu()) continue;
    const std::string& model = results.ranks[rank].gpu_name;
    if (!by_model.contains(model)) by_model[model] = floor_of(model);
    FloorStanding standing = by_model[model];
    if (standing.floor == 0) continue;
    const auto retest = measure.retest.find(rank);
    standing.rank = rank;
    standing.rate = std::max(reading.typical.value, retest == measure.retest.end() ? 0 : retest->second.typical.value);
    standings.push_back(standing);
  }
  return standings;
}

std::vector<Retest> plan_retests(const Results& results, const Criteria& criteria, const std::string& test) {
  if (results.is_rehearsal()) return {};
  const Thresholds thresholds = criteria.policy.thresholds(floor_fails, floor_warns);
  const auto under_floor = [&](const FloorStanding& standing) { return crosses_any(thresholds, standing.shortfall()); };
  std::vector<Retest> retests;
  for (const analysis::Measure& measure : analysis::measures_of(results, test)) {
    const PeerReview review = review_peers(results, measure, criteria.policy);
    if (needs_retest(review, measure.retests) ||
        (measure.retests == 0 && std::ranges::any_of(review_floors(results, measure, criteria.site), under_floor))) {
      retests.push_back({std::string(measure.kind->name), measure.retests + 1,
                         on_cpus(results.ranks) ? ranks_to_retest_alone(review) : std::vector<int>{}});
    }
  }
  return retests;
}

}  // namespace gpuaccept::acceptance
