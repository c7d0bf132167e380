#include "bench/training/electorate.hpp"

#include <algorithm>
#include <map>

#include "models/graph/random.hpp"

namespace gpuaccept::training {
namespace {

constexpr int abstains = -1;

struct Vote {
  int witness = -1;  ///< a rank with the winning value, or in a tie with another value; -1 for a winner
  bool tied = false;
  bool alone = false;
};

/// In each pool, the value that the most ranks gave wins.
std::vector<Vote> hold_vote(const std::vector<int>& pools, std::span<const Ballot> ballots,
                            std::uint64_t Ballot::*value) {
  struct Party {
    int first_rank = -1;
    int size = 0;
  };
  std::map<std::pair<int, std::uint64_t>, Party> parties;
  for (int rank = 0; rank < std::ssize(pools); ++rank) {
    if (pools[rank] != abstains)
      ++parties.try_emplace({pools[rank], ballots[rank].*value}, Party{rank}).first->second.size;
  }
  struct Leaders {
    Party largest, second;
  };
  std::map<int, Leaders> by_pool;
  for (const auto& [key, party] : parties) {
    Leaders& leaders = by_pool[key.first];
    if (party.size > leaders.second.size) leaders.second = party;
    if (leaders.second.size > leaders.largest.size) std::swap(leaders.largest, leaders.second);
  }
  std::vector<Vote> votes(pools.size());
  for (std::size_t rank = 0; rank < pools.size(); ++rank) {
    if (pools[rank] == abstains) continue;
    const auto& [largest, second] = by_pool.at(pools[rank]);
    const bool is_in_largest = ballots[rank].*value == ballots[largest.first_rank].*value;
    Vote& vote = votes[rank] = {.tied = largest.size == second.size, .alone = largest.size + second.size == 1};
    if (!is_in_largest) vote.witness = largest.first_rank;
    if (is_in_largest && vote.tied) vote.witness = second.first_rank;
  }
  return votes;
}

std::uint64_t digest_of(const CheckLog& log, std::uint64_t models::StepChecks::*member) {
  std::uint64_t digest = 0;
  for (const models::StepChecks& checks : log) digest = models::random_bits(digest, checks.*member);
  return digest;
}

}  // namespace

std::optional<std::size_t> first_change_of_state(const CheckLog& log) {
  for (std::size_t step = 1; step < log.size(); ++step) {
    if (log[step].state_read != log[step - 1].state_written) return step;
  }
  return std::nullopt;
}

Ballot ballot_of(const CheckLog& timed, const CheckLog& replayed) {
  return {.gradients = digest_of(timed, &models::StepChecks::gradients),
          .replayed = digest_of(replayed, &models::StepChecks::gradients),
          .replica = digest_of(timed, &models::StepChecks::replica),
          .state_changed = first_change_of_state(timed) || first_change_of_state(replayed),
          .has_wrong_sums = std::ranges::any_of(timed, [](const auto& checks) { return checks.wrong_sums > 0; })};
}

Electorate::Electorate(const std::vector<std::vector<int>>& groups, const std::vector<std::string>& kinds, bool sharded)
    : groups_(groups), sharded_(sharded), pools_(kinds.size(), abstains), replicas_(kinds.size(), abstains) {
  std::map<std::string, int> pool_by_kind;
  for (const std::vector<int>& group : groups) {
    std::map<int, int> first_rank_by_pool;
    for (const int rank : group) {
      pools_[rank] = pool_by_kind.try_emplace(kinds[rank], static_cast<int>(pool_by_kind.size())).first->second;
      replicas_[rank] = first_rank_by_pool.try_emplace(pools_[rank], rank).first->second;
    }
  }
}

// A changed weight changes the gradients of every rank that uses it, and in a sharded group they all do.
std::vector<int> Electorate::pools_on_sound_weights(std::span<const Ballot> ballots) const {
  std::vector<int> pools = pools_;
  const auto has_changed = [&](int rank) { return ballots[rank].state_changed; };
  for (const std::vector<int>& group : groups_) {
    const bool spoils_all = sharded_ && std::ranges::any_of(group, has_changed);
    for (const int rank : group) {
      if (spoils_all || has_changed(rank)) pools[rank] = abstains;
    }
  }
  return pools;
}

// In a sharded group even a majority can be wrong, since a ring hands a spoilt weight on to the ranks that follow.
bool Electorate::needs_replay(std::span<const Ballot> ballots) const {
  return std::ranges::any_of(
      hold_vote(pools_on_sound_weights(ballots), ballots, &Ballot::gradients),
      [&](const Vote& vote) { return vote.alone || vote.tied || (sharded_ && vote.witness >= 0); });
}

std::vector<Standing> Electorate::tally(std::span<const Ballot> ballots) const {
  std::vector<int> pools = pools_on_sound_weights(ballots);
  std::vector<int> replicas = replicas_;
  std::vector<Standing> standings(pools.size());
  for (std::size_t rank = 0; rank < pools.size(); ++rank) {
    const Ballot& ballot = ballots[rank];
    standings[rank] = {.compared = pools[rank] != abstains,
                       .state_changed = pools_[rank] != abstains && ballot.state_changed};
    if (ballot.state_changed) replicas[rank] = abstains;
    if (ballot.gradients != ballot.replayed) pools[rank] = abstains;
  }
  const std::vector<Vote> of_gradients = hold_vote(pools, ballots, &Ballot::gradients);
  const std::vector<Vote> of_replicas = hold_vote(replicas, ballots, &Ballot::replica);
  for (std::size_t rank = 0; rank < pools.size(); ++rank) {
    const Vote& vote = of_gradients[rank];
    if (vote.witness >= 0) standings[rank].gradients = vote.tied ? StepFault::tied : StepFault::minority;
    standings[rank].gradient_witness = vote.witness;
    standings[rank].replica_witness = of_replicas[rank].witness;
  }
  blame_unrepeated(ballots, standings);
  blame_sums(ballots, standings);
  return standings;
}

// GPUs that go wrong by themselves do not give the same wrong bits.
void Electorate::blame_unrepeated(std::span<const Ballot> ballots, std::vector<Standing>& standings) const {
  for (const std::vector<int>& group : groups_) {
    std::map<std::pair<std::uint64_t, std::uint64_t>, std::vector<int>> alike;
    for (const int rank : group) {
      const Ballot& ballot = ballots[rank];
      if (standings[rank].compared && ballot.gradients != ballot.replayed)
        alike[{ballot.gradients, ballot.replayed}].push_back(rank);
    }
    for (const auto& [digests, ranks] : alike) {
      const StepFault fault = sharded_ && ranks.size() > 1 ? StepFault::gather : StepFault::unrepeated;
      for (const int rank : ranks) standings[rank].gradients = fault;
    }
  }
}

// Only equal gradients have a sum that is known, and devices of two kinds round differently.
void Electorate::blame_sums(std::span<const Ballot> ballots, std::vector<Standing>& standings) const {
  for (const std::vector<int>& group : groups_) {
    const auto has_the_usual_gradients = [&](int rank) {
      return pools_[rank] == pools_[group.front()] && standings[rank].compared && !standings[rank].gradients;
    };
    if (!std::ranges::all_of(group, has_the_usual_gradients)) continue;
    for (const int rank : group) standings[rank].wrong_sums = ballots[rank].has_wrong_sums;
  }
}

}  // namespace gpuaccept::training
