// A search names only the ranks whose tests happened to cross a fault. Others may be behind the same uplinks, and have
// met only each other or the named ranks. A sound test never crosses a fault, so ranks that such tests join are all on
// one side of it.
#include <boost/pending/disjoint_sets.hpp>

#include "reporting/analysis/network/pair_analysis.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

bool is_sound(const PathHistory& path, const Rail& rail, const FabricLimits& limits) {
  const double share_kept = path.latest_stalled ? path.stalls.back() : 1;
  return limits.of_links.at(rail.rate, Basis::peers).status_of(share_kept * path.best_rate) != Status::fail;
}

/// The sets of the rail's ranks that sound tests join without passing through a named one, from the largest.
std::vector<std::vector<int>> joined_sets(const Rail& rail, const std::set<int>& named, const PairAnalysis& analysis) {
  std::vector<int> remaining = rail.ranks;
  std::erase_if(remaining, [&](int rank) { return named.contains(rank); });
  boost::disjoint_sets_with_storage<> joined(analysis.ranks.size());
  for (const int rank : remaining) {
    for (const auto& [partner, path] : analysis.ranks[rank].paths) {
      if (!named.contains(partner) && is_sound(path, rail, analysis.limits)) joined.union_set(rank, partner);
    }
  }
  std::map<std::size_t, std::vector<int>> by_root;
  for (const int rank : remaining) by_root[joined.find_set(rank)].push_back(rank);
  std::vector<std::vector<int>> sets = values_of(by_root);
  std::ranges::stable_sort(sets, std::greater{}, [](const std::vector<int>& each) { return each.size(); });
  return sets;
}

/// Tries a new path between the two sets, if there is one whose ends are free.
void plan_new_path(const std::vector<int>& ranks, const std::vector<int>& partners, PairAnalysis& analysis) {
  for (const int rank : ranks) {
    for (const int partner : partners) {
      if (!analysis.ranks[rank].paths.contains(partner) && analysis.plan.add(rank, partner)) return;
    }
  }
}

}  // namespace

void join_remaining_ranks(const Rail& rail, PairAnalysis& analysis) {
  const auto is_busy = [&](int rank) { return analysis.plan.is_busy(rank); };
  std::set<int> named;
  bool cut_is_unmapped = false;
  for (const LinkFault& fault : analysis.found.faults) {
    if (fault.status() != Status::fail || !std::ranges::binary_search(rail.ranks, fault.ranks.front())) continue;
    named.insert(fault.ranks.begin(), fault.ranks.end());
    cut_is_unmapped = cut_is_unmapped || (fault.kind == LinkFault::Kind::network_switch && fault.switch_name.empty());
  }
  if (named.empty() || analysis.limits.one_switch) return;

  const std::vector<std::vector<int>> sets = joined_sets(rail, named, analysis);
  if (std::ranges::none_of(rail.ranks, is_busy)) {
    for (std::size_t at = 1; at < sets.size(); ++at) plan_new_path(sets[at], sets.front(), analysis);
  }
  // The rounds may run out before the planned tests have joined these ranks, or named them.
  if (cut_is_unmapped && std::ranges::any_of(rail.ranks, is_busy)) {
    for (std::size_t at = 1; at < sets.size(); ++at) append(analysis.found.unconfirmed, sets[at]);
  }
}

}  // namespace gpuaccept::analysis
