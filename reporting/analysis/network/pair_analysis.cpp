// Gathers the pair tests by rank and by path, and looks for each symptom on each rail.
#include "reporting/analysis/network/pair_analysis.hpp"

#include "reporting/analysis/statistics.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

/// 0 if the iterations were not timed.
double rate_by_iterations(const std::vector<double>& sorted_seconds, std::int64_t bytes, bool shared_cpus) {
  if (sorted_seconds.empty() || !(sorted_seconds.front() > 0)) return 0;
  // Between two ranks, an all-reduce's bus bandwidth is its algorithm bandwidth.
  return static_cast<double>(bytes) / (shared_cpus ? sorted_seconds.front() : median(sorted_seconds));
}

/// A test has stalled if its mean iteration is slow beside its own median one.
void note_stalls(const std::vector<double>& sorted_seconds, const FabricLimits& limits, PathHistory& path) {
  const double usual = median(sorted_seconds);
  const double share = usual / mean(sorted_seconds);
  path.latest_stalled = limits.is_slow(share, 1);
  path.latest_stalled_often = false;
  if (!path.latest_stalled) return;
  path.stalls.push_back(share);
  const std::span all_but_slowest = std::span(sorted_seconds).first(sorted_seconds.size() - 1);
  path.latest_stalled_often = limits.is_slow(usual / mean(all_but_slowest), 1);
}

double usual_rate_of(const RankHistory& rank, const FabricLimits& limits) {
  if (limits.shared_cpus || rank.paths.empty()) return rank.best_rate;  // other work only ever slows a result
  std::vector<double> rates;
  for (const auto& [partner, path] : rank.paths) {
    if (!limits.is_slow(path.best_rate, rank.best_rate)) rates.push_back(path.best_rate);
  }
  return median(std::move(rates));
}

std::vector<RankHistory> histories_of(const FabricTest& test, std::size_t ranks, const FabricLimits& limits) {
  std::vector<RankHistory> histories(ranks);
  for (const PairTest& pair : test.pairs) {
    const std::vector<double> seconds = pair.sorted_seconds();
    const double rate = rate_by_iterations(seconds, test.pair_bytes, limits.shared_cpus);
    if (rate == 0) continue;
    const auto [one, other] = pair.ranks;
    PathHistory& path = histories[one].paths[other];
    path.best_rate = std::max(path.best_rate, rate);
    ++path.tests;
    if (pair.cross_check) {
      ++path.cross_checks;
    } else {
      path.screening_rate = rate;
    }
    if (pair.latency_seconds > 0) path.best_message_rate = std::max(path.best_message_rate, 1.0 / pair.latency_seconds);
    note_stalls(seconds, limits, path);
    histories[other].paths[one] = path;
    for (const int rank : pair.ranks) histories[rank].best_rate = std::max(histories[rank].best_rate, rate);
  }
  for (RankHistory& rank : histories) rank.usual_rate = usual_rate_of(rank, limits);
  return histories;
}

void add_usual_rates(const std::vector<Rail>& rails, PairAnalysis& analysis) {
  PairFindings& found = analysis.found;
  found.best_rates = transformed(analysis.ranks, &RankHistory::best_rate);
  std::vector<double> tested_rates;
  std::vector<double> known_rates;
  for (const Rail& rail : rails) {
    for (const int rank : rail.ranks) tested_rates.push_back(found.best_rates[rank]);
    if (rail.known_rate > 0) known_rates.push_back(rail.known_rate);
    found.fastest_rail_rate = std::max(found.fastest_rail_rate, rail.rate);
  }
  found.usual_rate = median(tested_rates);
  if (!known_rates.empty()) found.known_rate = median(known_rates);
  // The ranks below a slow switch reach the others no faster than it allows.
  for (const LinkFault& fault : found.faults) {
    if (fault.kind != LinkFault::Kind::network_switch) continue;
    for (const int rank : fault.ranks) found.best_rates[rank] = std::min(found.best_rates[rank], fault.rate);
  }
}

/// Ranks that compete for CPUs stall, and answer late, on any network.
void find_faults(const std::vector<Rail>& rails, PairAnalysis& analysis) {
  for (const Rail& rail : rails) find_slow_links(rail, analysis);
  if (analysis.limits.shared_cpus) return;
  for (const Rail& rail : rails) find_stalls(rail, analysis);
  std::set<int> explained;
  for (const LinkFault& fault : analysis.found.faults) explained.insert(fault.ranks.begin(), fault.ranks.end());
  for (const Rail& rail : rails) find_high_latency(rail, explained, analysis);
}

}  // namespace

std::vector<Trial> PairAnalysis::trials_on(const Rail& rail) const {
  std::vector<Trial> trials;
  for (const int rank : rail.ranks) {
    for (const auto& [partner, path] : ranks[rank].paths) {
      if (rank < partner) trials.push_back({.ends = {rank, partner}});
    }
  }
  return trials;
}

double rate_of(const PairTest& pair, std::int64_t bytes, bool shared_cpus) {
  return rate_by_iterations(pair.sorted_seconds(), bytes, shared_cpus);
}

PairFindings analyse_pairs(const FabricTest& test, const std::vector<Rank>& ranks, const FabricLimits& limits) {
  const bool messages_are_large = static_cast<double>(test.pair_bytes) >= limits.least_bytes;
  PairAnalysis analysis{
      limits, messages_are_large ? histories_of(test, ranks.size(), limits) : std::vector<RankHistory>(ranks.size()),
      CrossCheckPlan(Places(test, ranks, limits).domain)};
  PairFindings& found = analysis.found;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (analysis.ranks[rank].paths.empty()) found.untested.push_back(rank);
  }
  if (found.untested.size() == ranks.size()) return found;

  const std::vector<std::string> ports = named_ports(test, ranks);
  const std::vector<Rail> rails = describe_rails(test, ranks, ports, analysis);
  find_faults(rails, analysis);
  for (const Rail& rail : rails) join_remaining_ranks(rail, analysis);
  add_usual_rates(rails, analysis);
  found.faults = join_faults(std::move(found.faults), ranks, ports, analysis.ranks);
  found.cross_checks = analysis.plan.pairs();
  found.decisive = analysis.plan.decisive();
  return std::move(found);
}

}  // namespace gpuaccept::analysis
