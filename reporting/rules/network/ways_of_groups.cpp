#include "reporting/rules/network/ways_of_groups.hpp"

#include <fmt/format.h>

#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

/// As with static routes, or fewer uplinks than hosts. Whether the loss is too large is for `bisection` to say.
bool busy_links_lose_rate(const FabricTest& test, const Results& results, const analysis::FabricLimits& limits) {
  if (limits.one_switch) return false;
  const std::optional<analysis::Bisection> load = analysis::analyse_bisection(test, results.ranks, limits);
  return load && (load->is_uneven || 1 - load->share > limits.load.uneven_above);
}

}  // namespace

std::map<Way, analysis::Performance> split_by_way(const analysis::Performance& test, const Results& results,
                                                  const Criteria& criteria) {
  const FabricTest untested;
  const FabricTest& fabric = results.fabric.empty() ? untested : results.fabric.front();
  const analysis::FabricLimits limits = fabric_limits(criteria, results);
  const analysis::Places places(fabric, results.ranks, limits);
  const bool uplinks_cost_rate = busy_links_lose_rate(fabric, results, limits);
  const auto way_of = [&](const analysis::Performance& group) {
    const auto is_inside_one = [&](const std::vector<int>& place) {
      return std::ranges::all_of(group.ranks, [&](int rank) { return place[rank] == place[group.ranks.front()]; });
    };
    if (group.hosts.size() == 1 || is_inside_one(places.domain)) return Way::no_network;
    return uplinks_cost_rate && !is_inside_one(places.leaf) ? Way::shared_uplinks : Way::network;
  };
  if (test.groups.empty()) return {{way_of(test), test}};

  analysis::Performance without_groups = test;
  without_groups.groups.clear();
  std::map<Way, analysis::Performance> by_way;
  for (const analysis::Performance& group : test.groups)
    by_way.try_emplace(way_of(group), without_groups).first->second.groups.push_back(group);
  return by_way;
}

PartResult uncompared_groups(const analysis::Performance& test) {
  PartResult row{.status = Status::not_applicable,
                 .detail = fmt::format("{} may share uplinks, which slows experts by chance, and so cannot be compared",
                                       counted(test.groups.size(), "group")),
                 .advice = "Give --topology, so that each group stays under one leaf switch.",
                 .ranks = std::vector<int>{}};
  for (const analysis::Performance& group : test.groups) append(*row.ranks, group.ranks);
  return row;
}

}  // namespace gpuaccept::acceptance
