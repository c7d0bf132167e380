#include "reporting/analysis/network/between_rails.hpp"

#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

/// In the order of the job.
RankGroups ranks_of_each_host(const std::vector<Rank>& ranks) {
  std::map<std::string_view, std::size_t> places;
  RankGroups hosts;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    const auto [place, is_new] = places.try_emplace(ranks[rank].host, hosts.size());
    if (is_new) hosts.emplace_back();
    hosts[place->second].push_back(rank);
  }
  return hosts;
}

void add_groups_across_rails(const RankGroups& hosts, RankGroups& groups) {
  const std::size_t rails = std::ranges::min(transformed(hosts, [](const auto& host) { return host.size(); }));
  if (rails == 1) return;
  for (std::size_t rail = 0; rail < rails; ++rail) {
    std::vector<int>& group = groups.emplace_back();
    for (std::size_t at = 0; at < hosts.size(); ++at) group.push_back(hosts[at][(rail + at) % rails]);
  }
}

/// The two rails of each link in a group's ring. The link that closes a ring of three skips a rail. No other group
/// tries that, so it is left out, lest one host's fault look like the whole network's.
RailPairs crossings_of(const std::vector<int>& group, const std::vector<Rank>& ranks) {
  RailPairs crossings;
  for (std::size_t at = 1; at < group.size(); ++at) {
    const int one = ranks[group[at - 1]].local_rank;
    const int other = ranks[group[at]].local_rank;
    crossings.emplace(std::min(one, other), std::max(one, other));
  }
  return crossings;
}

const Sweep* sweep_across_rails(const FabricTest& test) {
  const auto sweep = std::ranges::find(test.sweeps, SweepScope::across_rails, &Sweep::scope);
  return sweep == test.sweeps.end() ? nullptr : &*sweep;
}

bool gave_up(const std::vector<int>& group, const Sweep& sweep) {
  return std::ranges::binary_search(sweep.unreached, group.front());
}

/// Those whose data arrived, and had to cross the network on each link.
RankGroups groups_that_crossed(const FabricTest& test, const std::vector<Rank>& ranks) {
  const Sweep* sweep = sweep_across_rails(test);
  const bool only_nvlink_was_used = test.pairs.empty() && !test.nvlink_pairs.empty();
  if (sweep == nullptr || only_nvlink_was_used) return {};
  const Places places(test, ranks, {});
  RankGroups groups = sweep->groups();
  std::erase_if(groups, [&](const std::vector<int>& group) {
    std::set<int> domains;
    for (const int rank : group) domains.insert(places.domain[rank]);
    return gave_up(group, *sweep) || domains.size() < group.size();
  });
  return groups;
}

}  // namespace

RankGroups groups_across_rails(const std::vector<Rank>& ranks) {
  const RankGroups hosts = ranks_of_each_host(ranks);
  const std::size_t half = hosts.size() / 2;
  RankGroups groups;
  for (std::size_t at = 0; at < half; ++at) {
    RankGroups together{hosts[at], hosts[at + half]};
    if (at == 0 && hosts.size() % 2 == 1) together.push_back(hosts.back());
    add_groups_across_rails(together, groups);
  }
  return groups;
}

RankGroups groups_of_hosts(const std::vector<Rank>& ranks, int most_hosts) {
  const RankGroups hosts = ranks_of_each_host(ranks);
  const auto count = std::ssize(hosts);
  RankGroups groups(std::min((count + most_hosts - 1) / most_hosts, count / 2));
  if (groups.empty()) return groups;
  for (std::ptrdiff_t at = 0; at < count; ++at) append(groups[at * std::ssize(groups) / count], hosts[at]);
  return groups;
}

std::vector<int> ranks_that_bypass_rails(const FabricTest& test, const std::vector<Rank>& ranks) {
  const Sweep* sweep = sweep_across_rails(test);
  if (sweep == nullptr) return {};
  std::set<int> bypassing;
  for (const std::vector<int>& group : sweep->groups()) {
    if (!gave_up(group, *sweep)) bypassing.insert(group.begin(), group.end());
  }
  for (const std::vector<int>& group : groups_that_crossed(test, ranks)) {
    for (const int rank : group) bypassing.erase(rank);
  }
  return to_vector(bypassing);
}

RailPairs joined_rails(const FabricTest& test, const std::vector<Rank>& ranks) {
  RailPairs joined;
  for (const std::vector<int>& group : groups_that_crossed(test, ranks)) joined.merge(crossings_of(group, ranks));
  return joined;
}

RailGaps gaps_between_rails(const FabricTest& test, const std::vector<Rank>& ranks, RailPairs known_joined) {
  const Sweep* sweep = sweep_across_rails(test);
  if (sweep == nullptr || sweep->unreached.empty()) return {};
  known_joined.merge(joined_rails(test, ranks));
  RailGaps gaps;
  for (const std::vector<int>& group : sweep->groups()) {
    if (!gave_up(group, *sweep)) continue;
    RailPairs never_joined = crossings_of(group, ranks);
    std::erase_if(never_joined, [&](const auto& crossing) { return known_joined.contains(crossing); });
    if (never_joined.empty()) append(gaps.elsewhere, group);
    gaps.everywhere.merge(never_joined);
  }
  return gaps;
}

std::optional<double> share_across_rails(const FabricTest& test, const std::vector<Rank>& ranks,
                                         const FabricLimits& limits) {
  const Sweep* sweep = sweep_across_rails(test);
  if (sweep == nullptr || sweep->sizes() == 0 || test.bisection.empty()) return std::nullopt;
  if (static_cast<double>(test.pair_bytes) < limits.least_bytes) return std::nullopt;
  std::vector<double> across;
  for (const std::vector<int>& group : groups_that_crossed(test, ranks)) {
    if (const GroupResult result = result_of(*sweep, 0, group); result.bytes > 0)
      across.push_back(result.bus_bandwidth);
  }
  const double along =
      mean(transformed(test.bisection, [&](const PairTest& pair) { return rate_of(pair, test.pair_bytes, false); }));
  if (across.empty() || !(along > 0)) return std::nullopt;
  return mean(across) / along;
}

}  // namespace gpuaccept::analysis
