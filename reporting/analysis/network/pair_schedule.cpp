// Who is tested with whom.
#include <bit>
#include <numeric>
#include <queue>
#include <random>

#include "reporting/analysis/network/fabric_schedule.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

constexpr int screening_partners = 3;

using Pairs = std::vector<RankPair>;

/// Hosts sit round a table, and pair off on either side of a pivot, which pairs with the one that has no seat. The
/// pivots are spread evenly, so a host meets far partners, behind other switches, and not just its neighbours.
std::vector<Pairs> round_robin(const std::vector<int>& rail, int most_rounds) {
  // An odd number: with an odd number of hosts, one of them rests in each round.
  const int seats = rail.size() < 2 ? 0 : static_cast<int>((rail.size() - 1) | 1U);
  std::vector<Pairs> rounds(std::min(most_rounds, seats));
  if (rounds.empty()) return rounds;
  // If the step and the seats had a common factor, the hosts would fall into sets that never meet.
  std::int64_t step = seats / std::ssize(rounds);
  while (std::gcd(step, seats) > 1) ++step;
  for (std::int64_t round = 0; round < std::ssize(rounds); ++round) {
    const auto pivot = static_cast<int>(round * step % seats);
    if (std::ssize(rail) > seats) rounds[round].push_back({rail[pivot], rail.back()});
    for (int distance = 1; distance <= seats / 2; ++distance)
      rounds[round].push_back({rail[(pivot + distance) % seats], rail[(pivot + seats - distance) % seats]});
  }
  return rounds;
}

std::vector<std::vector<int>> ranks_by_place(const std::vector<int>& members, const std::vector<int>& place) {
  std::map<int, std::vector<int>> by_place;
  for (const int rank : members) by_place[place[rank]].push_back(rank);
  return values_of(by_place);
}

/// Pairs ranks of different places, by chance but the same in every run.
class Matchmaker {
 public:
  explicit Matchmaker(std::size_t ranks) : matches_(ranks) {}

  /// Those that one kind of place leaves over are paired across the next.
  Pairs across(std::vector<int> members, const std::vector<const std::vector<int>*>& kinds_of_place) {
    Pairs pairs;
    for (const std::vector<int>* place : kinds_of_place) {
      const std::size_t first = pairs.size();
      members = pair_off(ranks_by_place(members, *place), pairs);
      // So that whoever could not cross the highest kind is the first to do so next time.
      for (std::size_t at = first; at < pairs.size(); ++at) {
        for (const int rank : pairs[at]) matches_[rank] += place == kinds_of_place.front() ? 2 : 1;
      }
    }
    return pairs;
  }

 private:
  /// Always from the two fullest places, which leaves the fewest over. Returns those.
  std::vector<int> pair_off(std::vector<std::vector<int>> places, Pairs& pairs) {
    std::priority_queue<std::tuple<std::size_t, int, std::uint64_t, std::size_t>> fullest;
    const auto queue = [&](std::size_t at) {
      if (!places[at].empty()) fullest.emplace(places[at].size(), -matches_[places[at].back()], random_(), at);
    };
    for (std::size_t at = 0; at < places.size(); ++at) {
      // std::shuffle differs between libraries.
      std::vector<int>& ranks = places[at];
      for (std::size_t left = ranks.size(); left > 1; --left) std::swap(ranks[left - 1], ranks[random_() % left]);
      std::ranges::stable_sort(ranks, std::greater{}, [&](int rank) { return matches_[rank]; });
      queue(at);
    }
    while (fullest.size() > 1) {
      RankPair& pair = pairs.emplace_back();
      std::array<std::size_t, 2> taken{};
      for (const int end : {0, 1}) {
        taken[end] = std::get<3>(fullest.top());
        fullest.pop();
        pair[end] = places[taken[end]].back();
        places[taken[end]].pop_back();
      }
      for (const std::size_t at : taken) queue(at);
    }
    return fullest.empty() ? std::vector<int>{} : places[std::get<3>(fullest.top())];
  }

  std::mt19937_64 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): a rerun should test the same paths
  std::vector<int> matches_;   ///< [rank]
};

/// The rounds of disjoint sets of ranks run together.
void add_beside(std::vector<Pairs>& rounds, const std::vector<Pairs>& more) {
  rounds.resize(std::max(rounds.size(), more.size()));
  for (std::size_t round = 0; round < more.size(); ++round) append(rounds[round], more[round]);
}

std::vector<Pairs> network_screening(const std::vector<int>& rail, const Places& places, bool all_pairs,
                                     Matchmaker& matchmaker) {
  const std::vector<std::vector<int>> leaves = ranks_by_place(rail, places.leaf);
  std::vector<Pairs> rounds;
  if (all_pairs || leaves.size() == rail.size() || std::ssize(rail) <= screening_partners + 1) {
    rounds = round_robin(rail, all_pairs ? INT32_MAX : screening_partners);
    for (Pairs& round : rounds)
      std::erase_if(round, [&](const RankPair& pair) { return places.domain[pair[0]] == places.domain[pair[1]]; });
    return rounds;
  }
  for (const std::vector<int>& leaf : leaves) {
    std::vector<Pairs> inside{matchmaker.across(leaf, {&places.domain})};
    if (2 * inside.front().size() < leaf.size()) inside.push_back(matchmaker.across(leaf, {&places.domain}));
    add_beside(rounds, inside);
  }
  Matchmaker outside(places.leaf.size());
  rounds.push_back(outside.across(rail, {&places.top, &places.leaf, &places.domain}));
  for (int round = 1; round < screening_partners; ++round)
    rounds.push_back(outside.across(rail, {&places.leaf, &places.domain}));
  return rounds;
}

/// Wrong values stay on record, without the times that would be taken for those of the new ports.
void discard_timings(std::vector<PairTest>& pairs) {
  std::erase_if(pairs, [](const PairTest& pair) { return pair.wrong_values[0] + pair.wrong_values[1] == 0; });
  for (PairTest& pair : pairs) {
    std::ranges::fill(pair.seconds, 0.0F);
    pair.latency_seconds = 0;
  }
}

}  // namespace

Places::Places(const FabricTest& test, const std::vector<Rank>& ranks, const FabricLimits& limits) {
  const bool nvlink_joins = test.pairs.empty() || !test.nvlink_pairs.empty();
  const auto switches = static_cast<int>(limits.switches.size());
  std::map<std::string_view, int> first_of_domain;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const std::string& name = ranks[rank].nvlink_domain;
    const int first = nvlink_joins && !name.empty() ? first_of_domain.try_emplace(name, rank).first->second : rank;
    domain.push_back(switches + first);
    leaf.push_back(first == rank ? domain.back() : leaf[first]);
    top.push_back(first == rank ? domain.back() : top[first]);
    for (int at = 0; at < switches && first == rank; ++at) {
      if (!limits.switches[at].is_above[rank]) continue;
      leaf.back() = std::min(leaf.back(), at);
      top.back() = at;
    }
  }
}

void record_pair(FabricTest& test, const std::vector<Rank>& ranks, const PairRound& round, PairTest pair,
                 const std::array<Adapter, 2>& ends) {
  pair.round = round.number;
  pair.cross_check = round.cross_check;
  pair.route = std::max(ends[0].route, ends[1].route);
  const std::string& domain = ranks[pair.ranks[0]].nvlink_domain;
  const bool presumably_nvlink = pair.route == Route::unknown && !ends[0].observed && !domain.empty() &&
                                 domain == ranks[pair.ranks[1]].nvlink_domain;
  if (pair.route == Route::nvlink || (presumably_nvlink && !round.bisection))
    return test.nvlink_pairs.push_back(std::move(pair));
  if (round.bisection) return test.bisection.push_back(std::move(pair));
  if (round.starts_over && !test.pairs.empty() && test.pairs.back().round < round.number) discard_timings(test.pairs);
  for (const int end : {0, 1}) test.adapters[pair.ranks[end]] = ends[end];
  test.pairs.push_back(std::move(pair));
}

PairSchedule::PairSchedule(std::vector<Rank> ranks, FabricLimits limits, bool all_pairs)
    : ranks_(std::move(ranks)), limits_(std::move(limits)), all_pairs_(all_pairs) {}

void PairSchedule::plan_screening(const FabricTest& test) {
  const Places places(test, ranks_, limits_);
  Matchmaker matchmaker(ranks_.size());
  std::size_t hosts = 1;
  for (const auto& [number, rail] : rails_of(ranks_)) {
    hosts = std::max(hosts, rail.size());
    std::vector<Pairs> rounds;
    if (over_nvlink_) {
      for (const std::vector<int>& domain : ranks_by_place(rail, places.domain))
        add_beside(rounds, round_robin(domain, all_pairs_ ? INT32_MAX : screening_partners));
    } else {
      rounds = network_screening(rail, places, all_pairs_, matchmaker);
    }
    std::erase(rounds, Pairs{});
    screening_.resize(std::max(screening_.size(), rounds.size()));
    for (std::size_t round = 0; round < rounds.size(); ++round) screening_[round].push_back(std::move(rounds[round]));
  }
  const int usual_rounds = 3 + 2 * static_cast<int>(std::bit_width(hosts - 1));
  cross_check_rounds_left_ = screening_.empty() ? 0 : usual_rounds + limits_.blame.search_rounds;
  planned_ = true;
}

/// Of those that the screening will test at all.
bool PairSchedule::has_tested_every_rank(const FabricTest& test) const {
  std::vector<bool> tested(ranks_.size());
  for (const PairTest& pair : test.pairs) tested[pair.ranks[0]] = tested[pair.ranks[1]] = true;
  const auto is_tested = [&](const RankPair& pair) { return tested[pair[0]] && tested[pair[1]]; };
  const auto is_tested_turn = [&](const Pairs& turn) { return std::ranges::all_of(turn, is_tested); };
  return std::ranges::all_of(screening_,
                             [&](const Turns& round) { return std::ranges::all_of(round, is_tested_turn); });
}

bool PairSchedule::revise_steering(const FabricTest& test) {
  if (!steering_planned_) {
    steering_planned_ = has_tested_every_rank(test);
    if (steering_planned_) steering_ = plan_steering(ranks_, test.adapters);
    return !steering_.empty();
  }
  // If only some ranks were steered, those with one port would look slow beside those with two.
  if (was_obeyed(steering_, test, rounds_given_ - 1)) return false;
  steering_.clear();
  return true;
}

// Under static routes, pairs that leave one leaf together can collide on an uplink, and would do so again. So no two
// cross-checks of a turn share a leaf. Where the leaves are unknown, a decisive cross-check has a turn to itself, and
// the others run so few at a time that most of them meet no collision.
PairSchedule::Turns PairSchedule::cross_check_turns(const FabricTest& test) const {
  constexpr int hosts_for_each_pair_of_a_turn = 64;
  PairFindings found;
  if (over_nvlink_) {
    for (const auto& [name, domain] : analyse_nvlink_pairs(test, ranks_, limits_))
      append(found.cross_checks, domain.cross_checks);
  } else {
    found = analyse_pairs(test, ranks_, limits_);
  }
  const Places places(test, ranks_, limits_);
  const std::map<int, std::vector<int>> rails = rails_of(ranks_);
  const auto has_known_leaf = [&](int rank) {
    return over_nvlink_ || limits_.one_switch || places.leaf[rank] < std::ssize(limits_.switches);
  };
  Turns turns;
  std::map<int, Pairs> unplaced;                // by rail
  std::map<std::pair<int, int>, Pairs> placed;  // by rail and turn
  std::set<std::array<int, 3>> taken;           // rail, turn and leaf
  for (const RankPair& pair : found.cross_checks) {
    const int rail = ranks_[pair[0]].local_rank;
    const bool leaves_are_known = std::ranges::all_of(pair, has_known_leaf);
    if (limits_.shared_cpus || (!leaves_are_known && found.decisive.contains(pair))) {
      turns.push_back({pair});
    } else if (!leaves_are_known) {
      unplaced[rail].push_back(pair);
    } else {
      const int one = places.leaf[pair[0]];
      const int other = places.leaf[pair[1]];
      int turn = 0;
      while (taken.contains({rail, turn, one}) || taken.contains({rail, turn, other})) ++turn;
      taken.insert({{rail, turn, one}, {rail, turn, other}});
      placed[{rail, turn}].push_back(pair);
    }
  }
  append(turns, values_of(placed));
  for (const auto& [rail, pairs] : unplaced) {
    const std::size_t at_once = std::max<std::size_t>(1, rails.at(rail).size() / hosts_for_each_pair_of_a_turn);
    Turns own((pairs.size() + at_once - 1) / at_once);
    for (std::size_t at = 0; at < pairs.size(); ++at) own[at % own.size()].push_back(pairs[at]);
    append(turns, own);
  }
  return turns;
}

PairRound PairSchedule::next(const FabricTest& test) {
  if (!planned_) plan_screening(test);
  // If the first pairs of the domains went over the network, multi-node NVLink is off.
  const bool worth_going_on = !over_nvlink_ || rounds_given_ == 0 || !test.nvlink_pairs.empty();
  const bool starts_over = !over_nvlink_ && revise_steering(test);
  if (starts_over) screened_ = 0;
  PairRound round{.number = rounds_given_,
                  .cross_check = screened_ == screening_.size(),
                  .steering = steering_,
                  .starts_over = starts_over};
  if (worth_going_on && !round.cross_check) {
    round.turns = screening_[screened_++];
  } else if (worth_going_on && cross_check_rounds_left_-- > 0) {
    round.turns = cross_check_turns(test);
  }
  if (round.turns.empty() && over_nvlink_) {
    over_nvlink_ = planned_ = false;
    screening_.clear();
    screened_ = 0;
    return next(test);
  }
  ++rounds_given_;
  return round;
}

std::vector<PairRound> bisection_rounds(const FabricTest& test, const std::vector<Rank>& ranks,
                                        const FabricLimits& limits, int rounds) {
  const Places places(test, ranks, limits);
  const std::map<int, std::vector<int>> rails = rails_of(ranks);
  Matchmaker matchmaker(ranks.size());
  std::vector<PairRound> all;
  for (int round = 0; round < rounds; ++round) {
    Pairs pairs;
    for (const auto& [number, rail] : rails)
      append(pairs, matchmaker.across(rail, {&places.top, &places.leaf, &places.domain}));
    if (!pairs.empty()) all.push_back({.number = round, .turns = {pairs}, .bisection = true});
  }
  return all;
}

}  // namespace gpuaccept::analysis
