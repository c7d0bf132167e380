#include "reporting/analysis/fabric.hpp"
#include "reporting/analysis/statistics.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

struct HostHistory {
  std::vector<int> ranks;
  std::int64_t bytes = 0;
  double best_rate = 0;
  bool rechecked = false;
};

/// Those with several ranks, by name.
std::map<std::string, HostHistory> host_histories(const FabricTest& test, const std::vector<Rank>& ranks) {
  std::map<std::string, HostHistory> hosts;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank)
    hosts[ranks[rank].host].ranks.push_back(static_cast<int>(rank));
  for (const Sweep& sweep : test.sweeps) {
    if (sweep.scope == SweepScope::job || sweep.collective != Collective::all_reduce || sweep.sizes() == 0) continue;
    for (const std::vector<int>& group : sweep.groups()) {
      const GroupResult largest = result_of(sweep, sweep.sizes() - 1, group);
      HostHistory& host = hosts.at(ranks[group.front()].host);
      if (largest.bytes == 0) continue;
      host.bytes = largest.bytes;
      host.best_rate = std::max(host.best_rate, largest.bus_bandwidth);
      host.rechecked = host.rechecked || sweep.scope == SweepScope::host_recheck;
    }
  }
  std::erase_if(hosts, [](const auto& entry) { return entry.second.ranks.size() < 2; });
  return hosts;
}

/// 0 when there is none.
double published_floor(const HostHistory& host, const std::string& gpu_name, const FabricLimits& limits) {
  const auto floor = limits.floors_of_8_gpus.find(gpu_name);
  const bool applies = host.ranks.size() == 8 && static_cast<double>(host.bytes) >= limits.least_bytes_for_rates;
  return applies && floor != limits.floors_of_8_gpus.end() ? floor->second : 0;
}

}  // namespace

HostFindings analyse_hosts(const FabricTest& test, const std::vector<Rank>& ranks, const FabricLimits& limits) {
  HostFindings found;
  if (limits.shared_cpus) return found;
  std::map<std::pair<std::string, std::size_t>, std::vector<HostHistory>> by_kind;
  for (const auto& [name, host] : host_histories(test, ranks)) {
    if (static_cast<double>(host.bytes) < limits.least_bytes) {
      append(found.untested, host.ranks);
    } else {
      by_kind[{ranks[host.ranks[0]].gpu_name, host.ranks.size()}].push_back(host);
    }
  }

  std::size_t most_alike = 0;
  for (const auto& [kind, hosts] : by_kind) {
    const std::vector<double> rates = each_of(hosts, &HostHistory::best_rate);
    const double peers = upper_quartile(rates);
    const double floor = published_floor(hosts.front(), kind.first, limits);
    if (hosts.size() > most_alike) {
      most_alike = hosts.size();
      found.usual_rate = median(rates);
      found.known_rate = floor > 0 ? std::optional(floor) : std::nullopt;
    }
    if (hosts.size() == 1 && floor == 0) append(found.uncompared, hosts.front().ranks);
    for (const HostHistory& host : hosts) {
      const LinkFault fault{LinkFault::Kind::inside_host, host.ranks, host.best_rate, std::max(peers, floor),
                            peers > floor};
      if (!(fault.shortfall() > limits.suspect_shortfall)) {
        found.worst_shortfall = std::max(found.worst_shortfall, fault.shortfall());
      } else if (host.rechecked) {
        found.faults.push_back(fault);
      } else {
        append(found.unconfirmed, host.ranks);
        append(found.rechecks, host.ranks);
      }
    }
  }
  return found;
}

}  // namespace gpuaccept::analysis
