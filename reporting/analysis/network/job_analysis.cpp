// What the collectives across all hosts should reach, given what each pair and each host did.
#include <numeric>

#include "reporting/analysis/network/bisection.hpp"
#include "reporting/analysis/network/fabric.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

/// What the slowest host can send and receive at once. A ring runs at its pace, so a slow adapter or host that the pair
/// tests have named lowers the bar, and is not found a second time.
struct Injection {
  double sure = INFINITY;     ///< ranks whose ports are unknown may all share one
  double assumed = INFINITY;  ///< or have one each
  double slowest_rank = INFINITY;
  bool direct = true;  ///< no port's best rank went through host memory
};

/// Of the hosts of `members`. `ports` and `rates` have each rank's, from the pair tests.
Injection injection_of(const FabricTest& test, const std::vector<Rank>& ranks, const std::vector<int>& members,
                       const std::vector<std::string>& ports, const std::vector<double>& rates) {
  std::map<std::string, std::map<std::string, int>> fastest;  // rank, by host and port
  std::map<std::string, int> unnamed;
  std::map<std::string, std::set<int>> known_devices;
  Injection injection;
  for (const int rank : members) {
    injection.slowest_rank = std::min(injection.slowest_rank, rates[rank]);
    const bool is_named = !ports[rank].empty();
    unnamed[ranks[rank].host] += is_named ? 0 : 1;
    const std::vector<int>& known = test.adapters.at(rank).known_devices;
    known_devices[ranks[rank].host].insert(known.begin(), known.end());
    int& kept = fastest[ranks[rank].host].try_emplace(ports[rank], rank).first->second;
    // A GPU that is far from a port reaches it through a neighbour in a real job, as it cannot in a pair.
    if (is_named ? rates[rank] > rates[kept] : rates[rank] < rates[kept]) kept = rank;
  }
  for (const auto& [host, by_port] : fastest) {
    double slowest = INFINITY;
    std::size_t devices_of_a_pair = 1;
    for (const auto& [port, rank] : by_port) {
      slowest = std::min(slowest, rates[rank]);
      devices_of_a_pair = std::max(devices_of_a_pair, test.adapters.at(rank).devices.size());
      const Route route = test.adapters.at(rank).route;
      injection.direct = injection.direct && route != Route::staged && route != Route::sockets;
    }
    const auto count = static_cast<double>(by_port.size());
    injection.sure = std::min(injection.sure, slowest * count);
    // The whole job may use devices that no pair did.
    const double by_log = static_cast<double>(known_devices.at(host).size()) / static_cast<double>(devices_of_a_pair);
    const double assumed_count = std::max(count + std::max(0, unnamed.at(host) - 1), by_log);
    injection.assumed = std::min(injection.assumed, slowest * assumed_count);
  }
  return injection;
}

/// Of the slowest host; infinite for hosts of one GPU.
double ring_rate_inside_hosts(const FabricTest& test, const FormulaLimits& formula) {
  for (const auto& [collective, share] :
       {std::pair{Collective::all_gather, 1.0}, {Collective::all_reduce, formula.ring_share_of_all_reduce}}) {
    for (const Sweep& sweep : test.sweeps) {
      if (sweep.scope != SweepScope::host || sweep.collective != collective || sweep.sizes() == 0) continue;
      double slowest = INFINITY;
      for (const std::vector<int>& group : sweep.groups())
        slowest = std::min(slowest, result_of(sweep, sweep.sizes() - 1, group).bus_bandwidth);
      return share * slowest;
    }
  }
  return INFINITY;
}

/// The bus bandwidth at this size, where endless messages would reach `rate`.
double with_latency(const CollectiveShape& shape, double rate, const FormulaLimits& formula) {
  const double step_seconds = formula.step_seconds;
  const double ranks = static_cast<double>(shape.hosts) * shape.gpus_per_host;
  const double bus_bytes = static_cast<double>(shape.bytes) * bus_factor(shape.collective, ranks);
  if (shape.collective == Collective::send_receive) return rate;
  if (shape.collective != Collective::all_reduce) return bus_bytes / (bus_bytes / rate + (ranks - 1) * step_seconds);
  // Where the ring is long NCCL takes a tree, which has few steps and a lower rate.
  const double ring_seconds = bus_bytes / rate + 2 * (ranks - 1) * step_seconds;
  const double tree_steps = shape.gpus_per_host + formula.tree_steps_per_level * std::log2(shape.hosts);
  const double tree_seconds = bus_bytes / (formula.tree_share_of_rate * rate) + 2 * tree_steps * step_seconds;
  return bus_bytes / std::min(ring_seconds, tree_seconds);
}

std::vector<ExpectedRate> rates_by_formula(const CollectiveShape& shape, const Injection& injection, double ring_rate,
                                           const FormulaLimits& formula) {
  const auto rate_from = [&](double host_rate) {
    const double ranks = static_cast<double>(shape.hosts) * shape.gpus_per_host;
    double rate = host_rate;
    if (shape.collective == Collective::send_receive) rate = injection.slowest_rank;
    if (shape.collective == Collective::all_to_all)
      rate = host_rate / shape.gpus_per_host * (ranks - 1) / (ranks - shape.gpus_per_host);
    return with_latency(shape, std::min(rate, ring_rate), formula);
  };
  const bool is_one_ring = shape.collective == Collective::all_gather || shape.collective == Collective::reduce_scatter;
  const bool is_large_all_reduce =
      shape.collective == Collective::all_reduce && shape.hosts >= formula.least_hosts_for_all_reduce;
  const bool safe = injection.direct && (is_one_ring || is_large_all_reduce);
  // Healthy fabrics fall well short of an unsafe formula, so it warns only where a safe one would fail.
  const ExpectedRate unsafe = ExpectedRate{.thresholds = {formula.limits.thresholds.front()}}.only_warning();
  return {(safe ? formula.limits : unsafe).at(rate_from(injection.sure), Basis::pair_tests),
          unsafe.at(rate_from(injection.assumed), Basis::pair_tests)};
}

}  // namespace

std::vector<ExpectedRate> rates_from_pair_rate(const CollectiveShape& shape, double pair_rate, double ports,
                                               double ring_rate, const FormulaLimits& formula) {
  return rates_by_formula(shape, {pair_rate * ports, pair_rate * shape.gpus_per_host, pair_rate}, ring_rate, formula);
}

GroupResult result_of_all(const FabricTest& test, Collective collective) {
  GroupResult best;
  for (const Sweep& sweep : test.sweeps) {
    const bool is_whole = is_inside_hosts(sweep.scope) || is_of_whole_job(sweep.scope);
    const bool on_all = is_whole && std::ranges::count(sweep.group, 0) == std::ssize(sweep.group);
    if (sweep.collective != collective || sweep.sizes() == 0 || !on_all) continue;
    const GroupResult result = result_of(sweep, sweep.sizes() - 1, sweep.groups().front());
    if (result.bus_bandwidth > best.bus_bandwidth) best = result;
  }
  return best;
}

std::vector<JobRate> analyse_job(const FabricTest& test, const std::vector<Rank>& ranks, const FabricLimits& limits,
                                 const PairFindings& pairs) {
  const auto hosts = static_cast<int>(rails_of(ranks).begin()->second.size());
  if (limits.shared_cpus || hosts < 2) return {};
  const bool crosses_network = !pairs.best_rates.empty() && pairs.untested.empty();
  // In one NVLink domain no adapter limits it, and it should keep up with a host's own ring.
  const bool has_pairs = crosses_network || (test.pairs.empty() && !test.nvlink_pairs.empty());
  std::vector<int> everyone(ranks.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  const Injection injection =
      crosses_network ? injection_of(test, ranks, everyone, named_ports(test, ranks), pairs.best_rates) : Injection{};
  const double ring_rate = ring_rate_inside_hosts(test, limits.formula);
  std::vector<JobRate> rates;
  for (const Sweep& sweep : test.sweeps) {
    if (sweep.scope != SweepScope::job) continue;
    const GroupResult result = result_of_all(test, sweep.collective);
    if (result.bytes == 0) continue;
    const CollectiveShape shape{sweep.collective, result.bytes, 0, hosts, static_cast<int>(ranks.size()) / hosts};
    JobRate& job = rates.emplace_back(JobRate{sweep.collective, result, limits.known_rates(shape)});
    if (has_pairs && ring_rate > 0 && (crosses_network || std::isfinite(ring_rate)) &&
        reaches_size(result.bytes, limits.formula.least_bytes))
      append(job.expected, rates_by_formula(shape, injection, ring_rate, limits.formula));
  }
  return rates;
}

std::optional<JobRate> slowest_group_of_hosts(const FabricTest& test, const std::vector<Rank>& ranks,
                                              const FabricLimits& limits) {
  const auto sweep = std::ranges::find(test.sweeps, SweepScope::host_groups, &Sweep::scope);
  if (sweep == test.sweeps.end() || sweep->sizes() == 0) return std::nullopt;
  const PairFindings pairs = analyse_pairs(test, ranks, limits);
  const double ring_rate = ring_rate_inside_hosts(test, limits.formula);
  if (pairs.best_rates.empty() || !pairs.untested.empty() || !(ring_rate > 0)) return std::nullopt;
  // Too few uplinks are `bisection`'s finding, so they lower the bar here.
  const std::optional<Bisection> load = analyse_bisection(test, ranks, limits);
  const double share = load ? std::min(1.0, load->share) : 1;
  const std::vector<std::string> ports = named_ports(test, ranks);

  const auto shortfall_of = [](const JobRate& each) {
    return strictest(each.expected, each.result.bus_bandwidth).shortfall_of(each.result.bus_bandwidth);
  };
  std::optional<JobRate> slowest;
  for (const std::vector<int>& group : sweep->groups()) {
    const GroupResult result = result_of(*sweep, sweep->sizes() - 1, group);
    if (!reaches_size(result.bytes, limits.formula.least_bytes)) continue;
    const auto hosts = static_cast<int>(std::ranges::count(group, 0, [&](int rank) { return ranks[rank].local_rank; }));
    const CollectiveShape shape{sweep->collective, result.bytes, group.front(), hosts,
                                static_cast<int>(group.size()) / hosts};
    // A slow adapter lowers the bar for its own group alone.
    Injection injection = injection_of(test, ranks, group, ports, pairs.best_rates);
    injection.sure *= share;
    injection.assumed *= share;
    JobRate rate{sweep->collective, result, rates_by_formula(shape, injection, ring_rate, limits.formula), group};
    if (!slowest || shortfall_of(rate) > shortfall_of(*slowest)) slowest = std::move(rate);
  }
  return slowest;
}

}  // namespace gpuaccept::analysis
