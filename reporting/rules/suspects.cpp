#include "reporting/rules/suspects.hpp"

#include <algorithm>
#include <cmath>

#include "reporting/criteria/hardware.hpp"
#include "reporting/evidence/sensor_limits.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/peers.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::acceptance {
namespace {

using analysis::PeerComparison;

struct ComparedRound {
  std::map<int, PeerComparison> by_rank;
  std::vector<PartResult> doubts;
};

ComparedRound compare_round(const Results& results, const analysis::Measure& measure,
                            const analysis::Readings& readings, const PeerReview& review, const Policy& policy) {
  if (readings.empty()) return {};
  const bool noisy = review.noisy;
  const std::vector<PeerGroup> groups = peer_groups(results, *measure.kind);
  std::map<PeerGroup, std::vector<int>> by_group;
  for (const auto& [rank, reading] : readings) by_group[groups[rank]].push_back(rank);
  analysis::Causes causes(results, measure, sensor_rules(policy));
  const double round_noise_factor = policy.value(noise_between_rounds);
  const double most_margin = policy.value(straggler_margin);
  ComparedRound round;
  for (const auto& entry : by_group) {
    const std::vector<int>& ranks = entry.second;
    if (ranks.size() < 2 || !are_peers(*measure.kind, results.ranks[ranks.front()].gpu_name)) continue;
    std::vector<analysis::Rate> typical, fastest;
    for (const int rank : ranks) {
      typical.push_back(readings.at(rank).typical);
      fastest.push_back({readings.at(rank).fastest});
    }
    const analysis::PeerGroupRate peers = analysis::find_peers(typical, review.rules);
    const analysis::PeerGroupRate peers_at_best = noisy ? analysis::find_peers(fastest, review.rules) : peers;
    const auto host_of = [&](std::size_t at) { return results.ranks[ranks[at]].host; };
    if (auto doubt = doubt_about(peers, measure.title(), host_of)) round.doubts.push_back(std::move(*doubt));
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      PeerComparison& own = round.by_rank[ranks[i]] = peers.compare(typical[i]);
      // Other work can spoil a rank's median, or leave a peer one lucky sample. A slow device is behind in both.
      if (noisy) own = std::ranges::min({own, peers_at_best.compare(fastest[i])}, {}, &PeerComparison::shortfall);
      // Among thousands of GPUs, some lie just inside the warning limit, and noise must not carry them over it.
      const double margin = std::min(round_noise_factor * own.noise, most_margin);
      if (margin > 0) own.spread = std::max(own.spread, review.thresholds.back().value + margin);
      if (!crosses_any(review.thresholds, own.shortfall) || stands_out(own, review.thresholds)) continue;
      // The fleet's spread excuses only a GPU whose slowness has no cause.
      if (const analysis::Cause cause = causes.of(ranks[i]); !cause.seen.empty() && cause.is_fault) own.spread = 0;
    }
  }
  return round;
}

Threshold rough_threshold(const Results& results, const Policy& policy) {
  const bool cpus_allow_more = policy.value(cpu_straggler_fails) > policy.value(noisy_straggler_fails);
  return policy.threshold(on_cpus(results.ranks) && cpus_allow_more ? cpu_straggler_fails : noisy_straggler_fails);
}

bool worth_rechecking(const PeerComparison& comparison, const PeerReview& review) {
  if (review.noisy) return review.thresholds.front().crossed_by(comparison.shortfall / review.recheck_share);
  return stands_out(comparison, review.thresholds);
}

Suspect::State state_after_recheck(const PeerComparison& comparison, const PeerReview& review) {
  using enum Suspect::State;
  if (stands_out(comparison, review.thresholds)) return comparison.shortfall > comparison.noise ? confirmed : unsure;
  return !review.noisy && review.thresholds.front().crossed_by(comparison.shortfall + comparison.noise) ? unsure
                                                                                                        : cleared;
}

/// A GPU that failed in the first round and in the first recheck is settled. Further rechecks are run for other GPUs,
/// and must not clear one that is slow only now and then.
void keep_confirmed_failures(PeerReview& review, const Results& results, const analysis::Measure& measure,
                             const Policy& policy) {
  if (review.noisy || measure.rechecks < 2) return;
  const auto fails = [&](const PeerComparison& each) {
    return review.thresholds.front().crossed_by(each.shortfall) &&
           state_after_recheck(each, review) == Suspect::State::confirmed;
  };
  std::optional<ComparedRound> first_recheck;  // seldom needed
  for (Suspect& suspect : review.suspects) {
    if (!fails(review.comparisons.at(suspect.rank)) || fails(suspect.comparison)) continue;
    if (!first_recheck)
      first_recheck = compare_round(results, measure, analysis::first_recheck_of(results, measure), review, policy);
    const auto then = first_recheck->by_rank.find(suspect.rank);
    if (then != first_recheck->by_rank.end() && fails(then->second))
      suspect = {suspect.rank, Suspect::State::confirmed, then->second};
  }
}

bool needs_recheck(const PeerReview& review, int rechecks, const Policy& policy) {
  if (rechecks >= policy.value(review.noisy ? most_noisy_rechecks : most_rechecks)) return false;
  return review.needs_another_round || std::ranges::any_of(review.suspects, [&](const Suspect& suspect) {
           if (suspect.state == Suspect::State::untested) return rechecks == 0;
           return review.noisy ? worth_rechecking(suspect.comparison, review) : suspect.state == Suspect::State::unsure;
         });
}

/// The worst suspects, and as many ordinary ranks to compare them with.
std::vector<int> ranks_to_recheck_alone(const PeerReview& review, const Policy& policy) {
  const auto most_suspects = static_cast<std::size_t>(policy.value(most_rechecked_alone));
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

std::optional<ProbeExpectation> accepted_rate_of(const Rank& gpu, const analysis::Measure& measure,
                                                 const Criteria& criteria) {
  const auto own = criteria.site.gpus.find(board_name(gpu));
  if (own == criteria.site.gpus.end() || own->second.size != measure.size ||
      !own->second.rates.contains(measure.kind->rate_key))
    return std::nullopt;
  return ProbeExpectation{own->second.rates.at(measure.kind->rate_key), "its own accepted rate",
                          criteria.policy.thresholds(floor_limits::baseline_fails, floor_limits::baseline_warns)};
}

/// Of its first round and its recheck.
double better_rate_of(int rank, const analysis::Measure& measure) {
  const auto recheck = measure.recheck.find(rank);
  return std::max(measure.first.at(rank).typical.value,
                  recheck == measure.recheck.end() ? 0 : recheck->second.typical.value);
}

}  // namespace

bool are_peers(const ProbeKind& kind, const std::string& gpu_name) {
  return kind.compared_with == Peers::same_model || has_nvlink(gpu_name);
}

std::vector<PeerGroup> peer_groups(const Results& results, const ProbeKind& kind) {
  std::vector<PeerGroup> groups = transformed(results.ranks, [](const Rank& rank) {
    return PeerGroup{rank.gpu_name, 0};
  });
  if (kind.part != GpuPart::host_link) return groups;
  const std::vector<PathLimits> paths = usual_paths(results);
  for (std::size_t rank = 0; rank < paths.size(); ++rank)
    groups[rank].second = paths[rank].narrowest_link_gb_per_second;
  return groups;
}

bool is_noisy(const Results& results, const analysis::Measure& measure) {
  return on_cpus(results.ranks) || (measure.size == "tiny" && !measure.is_solo_step());
}

Thresholds straggler_thresholds(const ProbeKind& kind, const Policy& policy) {
  return policy.thresholds(straggler_fails, kind.part == GpuPart::memory ? memory_straggler_warns : straggler_warns);
}

PeerReview review_peers(const Results& results, const analysis::Measure& measure, const Policy& policy) {
  PeerReview review{.noisy = is_noisy(results, measure)};
  review.thresholds =
      review.noisy ? Thresholds{rough_threshold(results, policy)} : straggler_thresholds(*measure.kind, policy);
  review.recheck_share = policy.value(noisy_recheck_share);
  review.rules = peer_rules(policy, review.thresholds);
  // Other work on a host makes whole groups of ranks slow, so a noisy measure is compared with the plain median.
  if (review.noisy) review.rules.least_lead = INFINITY;
  ComparedRound first_round = compare_round(results, measure, measure.first, review, policy);
  const ComparedRound rechecks = compare_round(results, measure, measure.recheck, review, policy);
  const std::map<int, PeerComparison>& again = rechecks.by_rank;
  review.comparisons = std::move(first_round.by_rank);
  review.doubts = again.empty() ? first_round.doubts : rechecks.doubts;
  review.needs_another_round = measure.rechecks == 0 && !review.doubts.empty();
  const auto is_behind = [&](const PeerComparison& each) {
    return !review.noisy && crosses_any(review.thresholds, each.shortfall);
  };

  for (const auto& [rank, first] : review.comparisons) {
    const auto recheck = again.find(rank);
    // A GPU must be slow in two rounds to be blamed. If it was slow only in the latest, run one more.
    const bool slow_at_first = is_behind(first);
    const bool slow_in_recheck = recheck != again.end() && is_behind(recheck->second);
    const bool slow_in_only_round = measure.rechecks == 0 && slow_at_first;
    const bool newly_slow = measure.rechecks == 1 && !slow_at_first && slow_in_recheck;
    if (slow_in_only_round || newly_slow) review.needs_another_round = true;

    if (worth_rechecking(first, review)) {
      review.suspects.push_back(recheck == again.end()
                                    ? Suspect{rank, Suspect::State::untested, first}
                                    : Suspect{rank, state_after_recheck(recheck->second, review), recheck->second});
    } else if (!review.noisy && recheck != again.end() && stands_out(recheck->second, review.thresholds)) {
      // It fell behind only in a recheck, as a GPU does once it is hot. That too must be seen twice.
      const auto state = measure.rechecks > 1 ? state_after_recheck(recheck->second, review) : Suspect::State::unsure;
      review.suspects.push_back({rank, state, recheck->second});
      // One bad round moves the median of two rounds' samples, but not that of three.
      if (measure.rechecks == 2) review.needs_another_round = true;
    }
  }
  keep_confirmed_failures(review, results, measure, policy);
  std::ranges::stable_sort(review.suspects, std::greater{},
                           [&](const Suspect& suspect) { return review.comparisons.at(suspect.rank).shortfall; });
  return review;
}

std::vector<FloorComparison> review_floors(const Results& results, const std::vector<ProbedGpu>& gpus,
                                           const analysis::Measure& measure, const Criteria& criteria) {
  std::map<ProbedGpu, std::optional<ProbeExpectation>> by_kind;
  std::vector<FloorComparison> comparisons;
  for (const auto& [rank, reading] : measure.first) {
    const Rank& gpu = results.ranks[rank];
    if (!gpu.has_gpu()) continue;
    const auto [expected, is_new] = by_kind.try_emplace(gpus[rank]);
    if (is_new) expected->second = expected_in_probe(*measure.kind, measure.size, gpus[rank], criteria);
    const std::optional<ProbeExpectation> own =
        results.from_node_check() ? accepted_rate_of(gpu, measure, criteria) : std::nullopt;
    const std::optional<ProbeExpectation>& known = own ? own : expected->second;
    if (known) comparisons.push_back({rank, better_rate_of(rank, measure), *known});
  }
  return comparisons;
}

std::vector<FloorComparison> review_ordered_rate(const analysis::Measure& measure, const Order& order) {
  const std::optional<ProbeExpectation> ordered = ordered_in_probe(*measure.kind, measure.size, order);
  if (!ordered) return {};
  return transformed(keys_of(measure.first), [&](int rank) {
    return FloorComparison{rank, better_rate_of(rank, measure), *ordered};
  });
}

std::vector<Recheck> plan_rechecks(const Results& results, const Criteria& criteria, const std::string& test) {
  if (results.is_rehearsal()) return {};
  const auto under_floor = [&](const FloorComparison& comparison) {
    return crosses_any(comparison.expected.thresholds, comparison.shortfall());
  };
  const std::vector<ProbedGpu> gpus = probed_gpus(results);
  std::vector<Recheck> rechecks;
  for (const analysis::Measure& measure : analysis::measures_of(results, test, criteria.policy.value(late_sample))) {
    const PeerReview review = review_peers(results, measure, criteria.policy);
    const auto stalled = [&](const auto& each) {
      return !review.noisy && crosses_any(review.thresholds, each.second.lost);
    };
    // The solo step is taken again in any case, since the training has made the GPUs hot.
    const bool needs_second_round =
        measure.rechecks == 0 &&
        ((measure.is_solo_step() && !review.noisy) || std::ranges::any_of(measure.first, stalled) ||
         std::ranges::any_of(review_floors(results, gpus, measure, criteria), under_floor) ||
         std::ranges::any_of(review_ordered_rate(measure, criteria.order), under_floor));
    if (needs_second_round || needs_recheck(review, measure.rechecks, criteria.policy)) {
      rechecks.push_back(
          {std::string(measure.kind->name), measure.rechecks + 1,
           on_cpus(results.ranks) ? ranks_to_recheck_alone(review, criteria.policy) : std::vector<int>{}});
    }
  }
  return rechecks;
}

}  // namespace gpuaccept::acceptance
