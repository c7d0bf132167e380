#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "reporting/analysis/network/faulty_ends.hpp"
#include "reporting/analysis/statistics.hpp"
#include "reporting/analysis/threshold.hpp"
#include "reporting/results/results.hpp"
#include "reporting/results/verdict.hpp"

// Which links are slow. A live run asks this what to measure again, and the verdict asks it whom to blame.
// Rates are bus bandwidths in bytes per second. A rail is the ranks that have one local rank.

namespace gpuaccept::analysis {

/// Whose word a rate is held to.
enum class Basis : std::uint8_t { peers, line_rate, published, site_baseline, pair_tests, order };

struct ExpectedRate {
  double rate = 0;
  Basis basis = Basis::peers;
  Thresholds thresholds;  ///< on the shortfall from it

  /// The same limits, on another rate.
  ExpectedRate at(double other_rate, Basis its_basis) const { return {other_rate, its_basis, thresholds}; }
  /// The same rate, with only the lowest of its limits, which gives this status.
  ExpectedRate with_one_limit(Status status) const;
  ExpectedRate only_warning() const { return with_one_limit(Status::warn); }
  /// The lowest of its limits.
  double least_shortfall() const;
  double shortfall_of(double measured) const { return 1 - measured / rate; }
  Status status_of(double measured) const { return status_earned(thresholds, shortfall_of(measured)); }
};

/// The one that a measured rate fares worst against. Needs at least one.
ExpectedRate strictest(const std::vector<ExpectedRate>& expected, double measured);

/// One collective at one size, on a group of like hosts.
struct CollectiveShape {
  Collective collective = Collective::all_reduce;
  std::int64_t bytes = 0;
  int first_rank = 0;
  int hosts = 1;
  int gpus_per_host = 1;
};

/// Cut into blocks, a message comes out a little under the size that was asked for.
inline bool reaches_size(std::int64_t bytes, double least_bytes) {
  return static_cast<double>(bytes) >= 0.99 * least_bytes;
}

// The policy's keys of the same names give the reasons for the numbers in these three.

/// Of the rate that follows from the pair tests, for a collective across hosts.
struct FormulaLimits {
  ExpectedRate limits;
  double least_bytes = 0;
  double step_seconds = 0;
  double ring_share_of_all_reduce = 0;
  double tree_share_of_rate = 0;
  double tree_steps_per_level = 0;
  int least_hosts_for_all_reduce = 0;
};

/// How much evidence it takes to blame a part for slow pairs.
struct BlameLimits {
  int cross_checks = 0;
  int search_rounds = 0;
  double path_margin = 0;
  int faster_few_partners = 0;
  int stalled_tests = 0;
  int stall_partners = 0;
  int stall_repeats = 0;
  double stalling_rail_share = 0;
  int latency_partners = 0;
  int small_message_sizes = 0;
  SwitchRules of_switches;
};

/// The same for the test of all links at once.
struct LoadLimits {
  ExpectedRate of_leaves;  ///< against other leaves
  int least_peer_leaves = 0;
  int leaf_least_ranks = 0;
  double standard_errors = 0;
  double rails_explain_share = 0;
  double uneven_above = 0;
  int uneven_pairings = 0;
  double slow_pairings_share = 0;
  double unluckiest_quantile = 0;
  double spread_lower_quantile = 0;
  double spread_upper_quantile = 0;
};

/// What follows for a collective across hosts from the rate of a pair, where each host surely has that many `ports`,
/// and may have one for each GPU. `ring_rate` is that inside a host.
std::vector<ExpectedRate> rates_from_pair_rate(const CollectiveShape& shape, double pair_rate, double ports,
                                               double ring_rate, const FormulaLimits& formula);

struct FabricLimits {
  double least_bytes = 0;            ///< smaller messages time the latency, which differs between healthy paths
  double least_bytes_for_rates = 0;  ///< and these do not reach a link's known rate
  double used_port_share = 0;        ///< see ports_that_sent()
  double share_of_line_rate = 0;
  double fastest_proven_line_rate = INFINITY;  ///< no pair is known to fill a faster link, so such a rate only warns
  double usual_port_quantile = 0;              ///< of what a rail's ports state of themselves
  /// The ranks compete for CPUs. So the fastest iteration counts, in place of the median; suspects are cross-checked
  /// one at a time; and no rate is expected of a link, or of a host's memory.
  bool shared_cpus = false;
  PeerRules peer_rules;
  ExpectedRate of_links;           ///< the limits against peers and line rates
  ExpectedRate of_small_messages;  ///< against peers
  FormulaLimits formula;
  double stated_line_rate = 0;     ///< of each GPU, by the policy, in place of what its ports say; 0 if it states none
  double ordered_line_rate = 0;    ///< the same by the order, for ports that say nothing
  std::vector<double> pcie_rates;  ///< [rank]: the most that a GPU's own link can carry; 0 where unknown
  std::vector<NetworkSwitch> switches;  ///< from the leaves up; only those that have some of the ranks, and not all
  bool one_switch = false;              ///< all the ranks are known to share their leaf, so no pair crosses an uplink
  BlameLimits blame;
  LoadLimits load;
  /// By published figures, the site baseline and the order.
  std::function<std::vector<ExpectedRate>(const CollectiveShape&)> known_rates;

  /// Whether a link at this rate would warn or fail.
  bool is_slow(double rate, double expected) const { return crosses_any(of_links.thresholds, 1 - rate / expected); }
  /// Whether a pair's known rate is above any that has been measured.
  bool is_unproven(double known_rate) const { return known_rate > share_of_line_rate * fastest_proven_line_rate; }
};

/// Where each rank is in the network. Each list holds a number for each rank, and ranks that share the place share it.
struct Places {
  /// NVLink joins the hosts of a domain unless `test` shows that it does not.
  Places(const FabricTest& test, const std::vector<Rank>& ranks, const FabricLimits& limits);

  std::vector<int> domain;  ///< no pair inside one crosses the network; a rank that is in none has one to itself
  std::vector<int> leaf;    ///< its domain's; without a leaf, the domain stands for one
  std::vector<int> top;     ///< the highest switch that is not above all the ranks
};

/// A rate in bytes per second: by the median iteration, or by the fastest where the ranks compete for CPUs. 0 if
/// untimed.
double rate_of(const PairTest& pair, std::int64_t bytes, bool shared_cpus);

enum class Symptom : std::uint8_t {
  slow,
  stalls,   ///< some iterations are very late, and the rate is the mean with those
  latency,  ///< small messages are slow; between hosts, the rates are then messages a second
};

struct LinkFault {
  enum class Kind : std::uint8_t {
    host,            ///< slow on every rail
    adapter,         ///< one rank is slow with every partner; or several are, which share their ports
    path,            ///< two ranks are slow together, and well with others
    either_end,      ///< two ranks are slow together, and have no others
    rail,            ///< all of a rail is under its adapters' rate, or under the rails that are like it
    inside_host,     ///< a host's own collective
    network_switch,  ///< its ranks are well with each other and slow with all others; or a whole leaf is slow
  };

  Kind kind;
  std::vector<int> ranks;
  double rate = 0;
  ExpectedRate expected;
  Collective collective = Collective::all_reduce;
  Symptom symptom = Symptom::slow;

  std::string switch_name;  ///< by the topology; "s1 or s2" where both fit; empty where the ranks are only inferred
  /// The ranks are slow with good partners, but no sound neighbour was tested with them. So each may have a bad
  /// adapter.
  bool may_be_adapters = false;

  double shortfall() const { return expected.shortfall_of(rate); }
  Status status() const { return expected.status_of(rate); }
};

struct LinkFindings {
  std::vector<LinkFault> faults;  ///< each confirmed by a cross-check, or for a host by a recheck
  std::vector<int> unconfirmed;   ///< ranks that were slow, and were not measured again
  std::vector<int> untested;
  std::vector<int> uncompared;  ///< tested, with neither peers nor a known rate to hold them to
  std::optional<double> usual_rate;
  std::optional<double> known_rate;  ///< what the usual link should reach
  double worst_shortfall = 0;        ///< among the links that are not slow
};

struct PairFindings : LinkFindings {
  std::vector<RankPair> cross_checks;  ///< the next round, in which no rank comes twice; empty when nothing is in doubt
  std::set<RankPair> decisive;  ///< the cross-checks whose result can blame a part, so that nothing may disturb them
  int screened = 0;
  int slow_only_in_company = 0;    ///< of the screened pairs: those that were well when cross-checked
  std::vector<double> best_rates;  ///< [rank]; empty without pair tests
  double fastest_rail_rate = 0;
  std::optional<double> usual_latency_seconds;  ///< on the slowest rail
};

/// Like hosts whose rates in one collective blame nobody, and yet do not show them to be sound.
struct DoubtedHosts {
  Collective collective;
  PeerGroupRate peers;
  std::vector<int> first_ranks;  ///< of each host, by its position among the peers
};

struct HostFindings : LinkFindings {
  std::vector<DoubtedHosts> doubts;
  std::map<Collective, std::vector<int>> rechecks;  ///< the ranks of the hosts that are in doubt
};

PairFindings analyse_pairs(const FabricTest& test, const std::vector<Rank>& ranks, const FabricLimits& limits);

/// The pairs that NVLink joined, each domain by itself and with the ranks' numbers in the job. Only domains of several
/// hosts are listed. Their `best_rates` are those of the domain's own ranks, in order.
std::map<std::string, PairFindings> analyse_nvlink_pairs(const FabricTest& test, const std::vector<Rank>& ranks,
                                                         const FabricLimits& limits);

/// From each host's own collectives. The usual and the known rate are those of the largest all-reduce.
HostFindings analyse_hosts(const FabricTest& test, const std::vector<Rank>& ranks, const FabricLimits& limits);

/// The better of a sweep on all the ranks and its recheck, at the largest size. Its `bytes` are 0 without one.
GroupResult result_of_all(const FabricTest& test, Collective collective);

/// A collective across all hosts, at its largest size.
struct JobRate {
  Collective collective;
  GroupResult result;
  std::vector<ExpectedRate> expected;
  std::vector<int> ranks;  ///< where it is of only some hosts
};

std::vector<JobRate> analyse_job(const FabricTest& test, const std::vector<Rank>& ranks, const FabricLimits& limits,
                                 const PairFindings& pairs);
/// The group whose all-to-all is furthest under what the pair tests allow. Nothing where they allow no rate.
std::optional<JobRate> slowest_group_of_hosts(const FabricTest& test, const std::vector<Rank>& ranks,
                                              const FabricLimits& limits);

/// [rank]: the ports of its pair tests; empty where nothing tells them.
std::vector<std::string> named_ports(const FabricTest& test, const std::vector<Rank>& ranks);

/// A host's active ports that are there for the GPUs' traffic, and carried no pair test.
struct UntestedPorts {
  std::vector<std::string> names;  ///< where no counter names them, NCCL's devices
  bool used_by_nccl = false;       ///< some of them carried other tests
};

/// By host. A host is left out if `ordered_ports` is above 0, and that many of its ports were tested.
std::map<std::string, UntestedPorts> untested_ports(const FabricTest& test, const Results& results, int ordered_ports,
                                                    double used_port_share);

/// By host: the ports that sent the tests' traffic. A host is left out where no counter shows any.
/// A port counts if it sent over `used_port_share` of a pair's message. A host's background traffic is far less.
std::map<std::string, std::set<std::string>> ports_that_sent(const FabricTest& test, double used_port_share);

/// The ranks of each rail, by local rank.
std::map<int, std::vector<int>> rails_of(const std::vector<Rank>& ranks);

/// The value that this share of them is under. Needs at least one.
inline double quantile(std::vector<double> values, double share) {
  const auto place = static_cast<std::ptrdiff_t>(static_cast<double>(values.size()) * share + rounding_error);
  const auto at = values.begin() + std::min(place, std::ssize(values) - 1);
  std::ranges::nth_element(values, at);
  return *at;
}

/// What healthy parts state of themselves. Faults only ever lower that, so this holds until three quarters are faulty.
inline double upper_quartile(std::vector<double> rates) { return quantile(std::move(rates), 0.75); }

/// find_peers() with the lead that `limits` ask for. It allows for no scatter, since the tests of links are repeated
/// before they blame a part.
PeerGroupRate peers_of_links(const std::vector<double>& rates, PeerRules rules, const ExpectedRate& limits);

/// What healthy links reach, by find_peers(). `known` is what their line rate allows, or 0. If even one link reaches
/// that, it is the reference, since it does not rest on that link's luck.
PeerGroupRate healthy_rate(const std::vector<double>& rates, double known, const FabricLimits& limits);

}  // namespace gpuaccept::analysis
