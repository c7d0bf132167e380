#include <bit>

#include "reporting/analysis/fabric.hpp"

namespace gpuaccept::analysis {
namespace {

/// A round robin takes an odd number of rounds: with an odd number of hosts, one of them rests in each.
int round_robin_rounds(std::size_t hosts) { return hosts < 2 ? 0 : static_cast<int>((hosts - 1) | 1U); }

}  // namespace

PairSchedule::PairSchedule(std::vector<Rank> ranks, FabricLimits limits, bool all_pairs)
    : ranks_(std::move(ranks)), limits_(std::move(limits)), all_pairs_(all_pairs), rails_(rails_of(ranks_)) {
  std::size_t hosts = 1;
  for (const auto& [number, rail] : rails_) hosts = std::max(hosts, rail.size());
  screening_rounds_ = screening_rounds_of(hosts);
  most_cross_check_rounds_ = 3 + 2 * static_cast<int>(std::bit_width(hosts - 1));
}

int PairSchedule::screening_rounds_of(std::size_t hosts) const {
  constexpr int partners = 3;
  return all_pairs_ ? round_robin_rounds(hosts) : std::min(partners, round_robin_rounds(hosts));
}

// Hosts sit round a table, and pair off on either side of a pivot, which pairs with the one that has no seat. The
// pivots are spread evenly, so a host meets far partners, behind other switches, and not just its neighbours.
std::vector<RankPair> PairSchedule::screening_pairs(const std::vector<int>& rail, int round) const {
  const int rounds = screening_rounds_of(rail.size());
  if (round >= rounds) return {};
  const int seats = round_robin_rounds(rail.size());
  const auto pivot = static_cast<int>(std::int64_t{round} * seats / rounds);
  std::vector<RankPair> pairs;
  if (std::ssize(rail) > seats) pairs.push_back({rail[pivot], rail.back()});
  for (int distance = 1; distance <= seats / 2; ++distance) {
    pairs.push_back({rail[(pivot + distance) % seats], rail[(pivot + seats - distance) % seats]});
  }
  return pairs;
}

PairRound PairSchedule::next(const FabricTest& test) {
  PairRound round{.number = rounds_given_++};
  round.cross_check = round.number >= screening_rounds_;
  if (!round.cross_check) {
    for (const auto& [number, rail] : rails_) round.turns.push_back(screening_pairs(rail, round.number));
    std::erase_if(round.turns, [](const std::vector<RankPair>& turn) { return turn.empty(); });
  } else if (round.number < screening_rounds_ + most_cross_check_rounds_) {
    std::map<int, std::vector<RankPair>> turns;
    for (const RankPair& pair : analyse_pairs(test, ranks_, limits_).cross_checks) {
      turns[limits_.shared_cpus ? pair[0] : ranks_[pair[0]].local_rank].push_back(pair);
    }
    for (auto& [key, pairs] : turns) round.turns.push_back(std::move(pairs));
  }
  return round;
}

FabricSchedule::FabricSchedule(const std::vector<Rank>& ranks, const FabricLimits& limits,
                               std::vector<Collective> collectives, Pairing pairing)
    : ranks_(ranks),
      limits_(limits),
      collectives_(std::move(collectives)),
      pairing_(pairing),
      pairs_(ranks, limits, pairing == Pairing::all) {}

void FabricSchedule::plan_phase(const FabricTest& test) {
  const auto sweep_all = [&](SweepScope scope) {
    for (const Collective collective : collectives_) waiting_.push_back({collective, scope});
  };
  const bool one_host = std::ranges::all_of(ranks_, [&](const Rank& rank) { return rank.host == ranks_.front().host; });
  switch (phase_) {
    case Phase::hosts:
      if (one_host || rails_of(ranks_).size() > 1) sweep_all(SweepScope::host);
      phase_ = Phase::host_rechecks;
      break;
    case Phase::host_rechecks:
      for (const auto& [collective, doubtful] : analyse_hosts(test, ranks_, limits_).rechecks)
        waiting_.push_back({collective, SweepScope::host_recheck, doubtful});
      phase_ = one_host ? Phase::over : Phase::job;
      break;
    case Phase::job:
      sweep_all(SweepScope::job);
      phase_ = pairing_ == Pairing::none ? Phase::job_rechecks : Phase::pairs;
      break;
    case Phase::pairs:
      if (PairRound round = pairs_.next(test); !round.turns.empty())
        return waiting_.push_back({.round = std::move(round)});
      phase_ = Phase::job_rechecks;
      break;
    case Phase::job_rechecks:
      for (const JobRate& job : analyse_job(test, ranks_, limits_, analyse_pairs(test, ranks_, limits_))) {
        const double rate = job.result.bus_bandwidth;
        if (!job.expected.empty() && strictest(job.expected, rate).status_of(rate) != Status::pass)
          waiting_.push_back({job.collective, SweepScope::job_recheck});
      }
      phase_ = Phase::over;
      break;
    case Phase::over:
      break;
  }
}

std::optional<FabricTask> FabricSchedule::next(const FabricTest& test) {
  while (waiting_.empty() && phase_ != Phase::over) plan_phase(test);
  if (waiting_.empty()) return std::nullopt;
  FabricTask task = std::move(waiting_.front());
  waiting_.pop_front();
  return task;
}

}  // namespace gpuaccept::analysis
