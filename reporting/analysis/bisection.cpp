#include "reporting/analysis/bisection.hpp"

#include "reporting/analysis/statistics.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

struct Flow {
  int pairing = 0;
  RankPair ranks{};
  double rate = 0;
  double share = 0;
  double line_rate = 0;  ///< 0 when unknown
};

std::optional<double> share_of_line_rate(const std::vector<Flow>& flows) {
  if (std::ranges::count(flows, 0.0, &Flow::line_rate) > 0) return std::nullopt;
  return mean(each_of(flows, &Flow::rate)) / mean(each_of(flows, &Flow::line_rate));
}

/// One leaf's flows, on one rail or on all.
struct LeafSample {
  std::set<int> ranks;
  std::map<int, std::vector<double>> shares;  ///< by pairing

  std::vector<double> means() const { return each_of(values_of(shares), mean); }
};

/// A leaf that has fewer of the job's hosts has more uplink for each, so only those with as many ranks are alike.
/// Collisions make a leaf's share differ between pairings, which tells how far a healthy one can stray.
std::map<int, LinkFault> slow_among(const std::map<int, LeafSample>& leaves, const ExpectedRate& limits) {
  constexpr std::size_t least_like_leaves = 3;
  constexpr double standard_errors = 5;
  std::map<std::size_t, std::vector<int>> by_size;
  for (const auto& [leaf, sample] : leaves) by_size[sample.ranks.size()].push_back(leaf);
  std::map<int, LinkFault> slow;
  for (const auto& [size, alike] : by_size) {
    if (alike.size() < least_like_leaves || size < 2) continue;
    std::vector<double> shares;
    std::vector<double> variances;  // of each leaf's mean
    for (const int leaf : alike) {
      const std::vector<double> means = leaves.at(leaf).means();
      shares.push_back(mean(means));
      variances.push_back(std::pow(relative_deviation(means) * shares.back(), 2) /
                          static_cast<double>(means.size() - 1));
    }
    const ExpectedRate expected = limits.at(median(shares), Basis::peers);
    const double noise = standard_errors * std::sqrt(mean(variances));
    for (std::size_t at = 0; at < alike.size(); ++at) {
      const std::set<int>& ranks = leaves.at(alike[at]).ranks;
      if (expected.status_of(shares[at]) != Status::pass && expected.rate - shares[at] > noise)
        slow[alike[at]] = {LinkFault::Kind::network_switch, {ranks.begin(), ranks.end()}, shares[at], expected};
    }
  }
  return slow;
}

class BisectionAnalysis {
 public:
  BisectionAnalysis(const FabricTest& test, const std::vector<Rank>& ranks, const FabricLimits& limits)
      : test_(test), ranks_(ranks), limits_(limits), places_(test, ranks, limits) {}

  std::optional<Bisection> run(const ExpectedRate& of_leaves) {
    std::vector<Flow> flows = measured_flows();
    if (flows.empty()) return std::nullopt;
    std::map<int, double> by_pairing;
    for (const Flow& flow : flows) by_pairing[flow.pairing] += flow.rate;
    found_.bytes_per_second = mean(values_of(by_pairing));
    found_.share_of_line_rate = share_of_line_rate(flows);
    found_.crosses_two_levels = !limits_.switches.empty() && places_.leaf == places_.top;

    keep_if_any(flows, [&](const Flow& flow) { return places_.leaf[flow.ranks[0]] != places_.leaf[flow.ranks[1]]; });
    judge_leaves(flows, of_leaves);
    std::set<int> explained;
    for (const LinkFault& fault : found_.slow_leaves) explained.insert(fault.ranks.begin(), fault.ranks.end());
    keep_if_any(flows, [&](const Flow& flow) {
      return !explained.contains(flow.ranks[0]) && !explained.contains(flow.ranks[1]);
    });
    std::vector<double> shares = each_of(flows, &Flow::share);
    std::ranges::sort(shares);
    found_.share = mean(shares);
    found_.spread = 1 - shares[shares.size() / 10] / shares[shares.size() * 9 / 10];
    return found_;
  }

 private:
  static void keep_if_any(std::vector<Flow>& flows, const std::function<bool(const Flow&)>& counts) {
    if (std::ranges::any_of(flows, counts)) std::erase_if(flows, std::not_fn(counts));
  }

  std::vector<Flow> measured_flows() {
    if (test_.bisection.empty()) return {};
    const std::vector<double> alone = analyse_pairs(test_, ranks_, limits_).best_rates;
    if (alone.empty()) return {};
    // Ranks that use one port each had it to themselves in the pair tests.
    const std::vector<std::string> ports = named_ports(test_, ranks_);
    std::map<std::pair<std::string_view, std::string_view>, int> users;
    for (std::size_t rank = 0; rank < ranks_.size(); ++rank) ++users[{ranks_[rank].host, ports[rank]}];
    std::vector<Flow> flows;
    for (const PairTest& pair : test_.bisection) {
      Flow flow{pair.round, pair.ranks, rate_of(pair, test_.pair_bytes, limits_.shared_cpus), 0, INFINITY};
      double reach = INFINITY;
      for (const int rank : pair.ranks) {
        const Adapter& adapter = test_.adapters[rank];
        const int sharers = users.at({ranks_[rank].host, ports[rank]});
        if ((ports[rank].empty() && sharers > 1) || adapter.route == Route::staged || adapter.route == Route::sockets)
          found_.only_network_limits = false;
        reach = std::min(reach, alone[rank] / sharers);
        flow.line_rate = std::min(flow.line_rate, adapter.rate_gbps * 1e9 / 8 / sharers);
      }
      if (flow.rate == 0 || reach == 0) continue;
      flow.share = std::min(1.0, flow.rate / reach);
      flows.push_back(flow);
    }
    return flows;
  }

  /// On each rail, which may have a leaf of its own; and as a whole, which has less noise.
  void judge_leaves(const std::vector<Flow>& flows, const ExpectedRate& of_leaves) {
    constexpr int all_rails = -1;
    std::map<int, std::map<int, LeafSample>> by_rail;
    std::map<int, std::vector<Flow>> by_leaf;
    for (const Flow& flow : flows) {
      for (const int rank : flow.ranks) {
        const int leaf = places_.leaf[rank];
        if (leaf >= std::ssize(limits_.switches)) continue;
        by_leaf[leaf].push_back(flow);
        for (const int rail : {all_rails, ranks_[rank].local_rank}) {
          by_rail[rail][leaf].ranks.insert(rank);
          by_rail[rail][leaf].shares[flow.pairing].push_back(flow.share);
        }
      }
    }
    for (const auto& [leaf, own] : by_leaf) {
      const std::set<int>& ranks = by_rail[all_rails][leaf].ranks;
      found_.leaves.push_back({limits_.switches[leaf].name,
                               {ranks.begin(), ranks.end()},
                               mean(each_of(own, &Flow::share)),
                               share_of_line_rate(own)});
    }
    const auto loss_of = [](const LinkFault& fault) {
      return fault.shortfall() * static_cast<double>(fault.ranks.size());
    };
    const std::map<int, LinkFault> whole = slow_among(by_rail[all_rails], of_leaves);
    by_rail.erase(all_rails);
    std::map<int, LinkFault> slow;
    for (const auto& [rail, leaves] : by_rail) {
      for (const auto& [leaf, fault] : slow_among(leaves, of_leaves)) {
        if (const auto [known, is_new] = slow.try_emplace(leaf, fault); !is_new)
          append(known->second.ranks, fault.ranks);
      }
    }
    for (const auto& [leaf, fault] : whole) {
      if (!slow.contains(leaf) || loss_of(slow.at(leaf)) < 0.75 * loss_of(fault)) slow[leaf] = fault;
    }
    for (auto& [leaf, fault] : slow) fault.switch_name = limits_.switches[leaf].name;
    found_.slow_leaves = values_of(slow);
  }

  const FabricTest& test_;
  const std::vector<Rank>& ranks_;
  const FabricLimits& limits_;
  Places places_;
  Bisection found_;
};

}  // namespace

std::optional<Bisection> analyse_bisection(const FabricTest& test, const std::vector<Rank>& ranks,
                                           const FabricLimits& limits, const ExpectedRate& of_leaves) {
  return BisectionAnalysis(test, ranks, limits).run(of_leaves);
}

}  // namespace gpuaccept::analysis
