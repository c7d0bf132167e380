// A run whose links are all slow alike shows it only beside another run. These are the rates that are compared.
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

using Quantities = std::map<std::string, Quantity>;  ///< by key

void add_rails(Quantities& quantities, const FabricTest& test, const Results& results,
               const analysis::PairFindings& pairs, const Quantity& blank) {
  for (int rank = 0; rank < std::ssize(pairs.best_rates); ++rank) {
    if (pairs.best_rates[rank] <= 0) continue;
    const std::string key = key_of_rail(results.ranks[rank]);
    Quantity& rail = quantities.try_emplace(key, blank).first->second;
    rail.key = key;
    rail.title = "the link between hosts";
    rail.fault = "link.slow";
    rail.message_bytes = test.pair_bytes;
    rail.across_hosts = true;
    rail.members.push_back({{rank}, {.value = pairs.best_rates[rank], .scatter = 0}});
  }
}

/// Each host by the better of its sweep and its recheck, at the largest size.
void add_hosts(Quantities& quantities, const FabricTest& test, const Results& results, double least_bytes,
               const Quantity& blank) {
  std::map<std::pair<Collective, std::vector<int>>, GroupResult> best;
  for (const Sweep& sweep : test.sweeps) {
    if (!is_inside_hosts(sweep.scope) || sweep.sizes() == 0) continue;
    for (const std::vector<int>& group : sweep.groups()) {
      const GroupResult result = result_of(sweep, sweep.sizes() - 1, group);
      if (group.size() < 2 || static_cast<double>(result.bytes) < least_bytes) continue;
      GroupResult& kept = best[{sweep.collective, group}];
      if (result.bus_bandwidth > kept.bus_bandwidth) kept = result;
    }
  }
  for (const auto& [which, result] : best) {
    const auto& [collective, group] = which;
    const std::string key = key_of_host(collective, results.ranks[group.front()], group.size());
    Quantity& hosts = quantities.try_emplace(key, blank).first->second;
    hosts.key = key;
    hosts.title = fmt::format("the {} inside a host", collective_text(collective));
    hosts.fault = "collective.slow";
    hosts.message_bytes = result.bytes;
    hosts.members.push_back({group, {result.bus_bandwidth}});
  }
}

}  // namespace

std::string key_of_rail(const Rank& rank) { return fmt::format("rail {} of {}", rank.local_rank, rank.gpu_name); }

std::string key_of_host(Collective collective, const Rank& first_rank, std::size_t ranks) {
  return fmt::format("{} on {} of {}", name_of(collective), ranks, first_rank.gpu_name);
}

bool tests_path_again(const Results& retest, const Results& first, const Part& path) {
  const auto is_end = [&](int rank) {
    const Rank& now = retest.ranks[rank];
    return std::ranges::any_of(path.ranks, [&](int end) {
      const Rank& then = first.ranks[end];
      return then.local_rank == now.local_rank && node_name(then.host) == node_name(now.host);
    });
  };
  const auto takes_the_path = [&](const PairTest& pair) { return std::ranges::all_of(pair.ranks, is_end); };
  return std::ranges::any_of(retest.fabric,
                             [&](const FabricTest& test) { return std::ranges::any_of(test.pairs, takes_the_path); });
}

std::vector<Quantity> link_quantities(const FabricTest& test, const Results& results,
                                      const analysis::PairFindings& pairs, const analysis::FabricLimits& limits,
                                      const Policy& policy) {
  const Quantity blank{.kind = Part::Kind::host,
                       .thresholds = link_thresholds(policy, limits.shared_cpus),
                       .only_for_retests = limits.shared_cpus};
  Quantities quantities;
  add_rails(quantities, test, results, pairs, blank);
  if (!limits.shared_cpus) add_hosts(quantities, test, results, limits.least_bytes, blank);
  return values_of(quantities);
}

}  // namespace gpuaccept::acceptance
