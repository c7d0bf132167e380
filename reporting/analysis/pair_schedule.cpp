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
  most_cross_check_rounds_ = 3 + static_cast<int>(std::bit_width(hosts - 1));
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

}  // namespace gpuaccept::analysis
