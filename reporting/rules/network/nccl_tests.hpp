#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "reporting/rules/rule.hpp"

// The parts of `collectives` and `integrity` that judge the output of nccl-tests.

namespace gpuaccept::acceptance {

namespace nccl_tests_limits {
inline constexpr Limit collapse_warns{
    "collectives.collapse_warn_above",
    0.50,
    Unit::fraction,
    Source::ours,
    warns_above,
    "The rest are for nccl-tests. How far its rate may fall from its peak as messages grow."};
inline constexpr Limit least_network{
    "collectives.least_network_gbps",
    100,
    Unit::gbps,
    Source::ours,
    std::nullopt,
    "It warns of a peak that a network of this rate would beat; on GPUs without NVLink, a PCIe link of this rate."};
inline constexpr Limit least_pcie{"collectives.least_pcie_gbps", 32, Unit::gbps, Source::ours};
inline constexpr Limit least_nvlink_share{
    "collectives.least_share_of_nvlink",
    0.25,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "Inside a host with NVLink, it warns under this share of the published rate of a ring."};
inline constexpr Limit least_for_each_rank{
    "collectives.least_for_each_rank_mib_count",
    1,
    Unit::mib,
    Source::ours,
    std::nullopt,
    "The floors apply from this much for each rank. With less, a long ring times its latency."};
inline constexpr Limit hosts_for_order{"collectives.share_of_hosts_for_order",
                                       0.5,
                                       Unit::fraction,
                                       Source::ours,
                                       std::nullopt,
                                       "A run on more of the hosts than this must reach the order's bus bandwidth."};
inline constexpr Limit runs_to_blame{
    "collectives.runs_to_blame_count",
    2,
    Unit::count,
    Source::ours,
    std::nullopt,
    "A host fails if this many runs with other partners point at it. With one, it may be the path."};
}  // namespace nccl_tests_limits

/// A test of some hosts together.
struct HostTrial {
  const std::vector<std::string>* hosts;  ///< sorted
  bool bad = false;
};

struct HostsAtFault {
  std::set<std::string> sure;
  std::set<std::string> likely;  ///< trials point at it, but a path or a switch could be at fault as well
  std::vector<Part> switches;
  /// By the hosts of a bad trial: the position of the switch that explains it.
  std::map<std::vector<std::string>, std::size_t> switch_of_trial;

  bool names(const std::string& host) const { return sure.contains(host) || likely.contains(host); }
};

/// analysis::find_faulty_ends(), with hosts as the ends. Switches are considered if `topology` is not null.
HostsAtFault hosts_at_fault(const std::vector<HostTrial>& trials, const Policy& policy, const Topology* topology);

Grades speed_in_nccl_tests(const Case& the_case);
Grades integrity_in_nccl_tests(const Case& the_case);

}  // namespace gpuaccept::acceptance
