#pragma once

#include "reporting/criteria/policy.hpp"

// How much evidence it takes to blame a part of the network. These also tell a run what to measure again.

namespace gpuaccept::acceptance {

namespace blame_limits {
inline constexpr Limit cross_checks{
    "fabric.cross_checks_count",
    2,
    Unit::count,
    Source::ours,
    std::nullopt,
    "A slow adapter or path is measured this often again, so that one disturbed test blames nothing."};
inline constexpr Limit search_rounds{"fabric.search_rounds_count",
                                     32,
                                     Unit::count,
                                     Source::ours,
                                     std::nullopt,
                                     "Further rounds of cross-checks. Without a topology, the slow hosts of a rail "
                                     "must all meet each other before one is drained."};
inline constexpr Limit path_margin{
    "fabric.path_margin",
    0.5,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "A path is blamed only if it is below its slower end by this share of the warning limit. Less is noise."};
inline constexpr Limit switch_slow_share{
    "fabric.switch_slow_share",
    0.75,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "A switch is blamed when this share of the paths that leave it is slow. A few may find a sound uplink."};
inline constexpr Limit switch_confirmed_paths{
    "fabric.switch_confirmed_paths_count",
    2,
    Unit::count,
    Source::ours,
    std::nullopt,
    "So many of those paths must be slow in a cross-check too. One alone is a fault of that path."};
inline constexpr Limit switch_least_ends{
    "fabric.switch_least_hosts_a_side_count",
    2,
    Unit::count,
    Source::ours,
    std::nullopt,
    "Those paths must have this many hosts on each side. If they all end at one, its own link is in doubt."};
inline constexpr Limit cut_off_partners{
    "fabric.cut_off_partners_count",
    2,
    Unit::count,
    Source::ours,
    std::nullopt,
    "A host that is slow with this many good partners may be behind slow uplinks, so suspects must meet it."};
inline constexpr Limit leaf_partners{
    "fabric.leaf_partners_count",
    2,
    Unit::count,
    Source::ours,
    std::nullopt,
    "A suspect that is slow with this many partners inside its leaf need not meet the others there."};
inline constexpr Limit faster_few_partners{
    "fabric.faster_few_partners_count",
    8,
    Unit::count,
    Source::ours,
    std::nullopt,
    "If a few adapters are far ahead of their rail, each gets this many partners, to find others as fast."};
inline constexpr Limit leaf_least_hosts{
    "fabric.leaf_least_hosts_count",
    3,
    Unit::count,
    Source::ours,
    std::nullopt,
    "If all the hosts of a leaf are slow, and it has this many, the leaf is blamed. Two adapters may fail together."};
inline constexpr Limit stalled_tests{
    "fabric.stalled_tests_count",
    3,
    Unit::count,
    Source::ours,
    std::nullopt,
    "An adapter or a path is blamed once it has stalled in this many tests. Any host may pause once or twice."};
inline constexpr Limit stall_partners{
    "fabric.stall_partners_count",
    2,
    Unit::count,
    Source::ours,
    std::nullopt,
    "An adapter must have stalled with this many partners. With one, it may be the path."};
inline constexpr Limit stall_repeats{
    "fabric.stall_repeats_count",
    8,
    Unit::count,
    Source::ours,
    std::nullopt,
    "A path is run up to this often again, to tell an adapter that stalls from uplinks that do."};
inline constexpr Limit stalling_rail_share{
    "fabric.stalling_rail_share",
    0.25,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "If more of a rail's adapters stall, the rail is blamed. So many at once point to congestion or a switch."};
inline constexpr Limit latency_partners{
    "fabric.latency_partners_count",
    2,
    Unit::count,
    Source::ours,
    std::nullopt,
    "An adapter's latency must be high with this many partners. With one, either end may be the slow one."};
inline constexpr Limit small_message_sizes{
    "fabric.small_message_sizes_count",
    3,
    Unit::count,
    Source::ours,
    std::nullopt,
    "A host's small messages are judged by the median of this many sizes or more."};
inline constexpr Limit usual_port_quantile{
    "fabric.usual_port_quantile",
    0.75,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "A rail's line rate is this quantile of its ports' rates. Faults only ever lower those."};
inline constexpr Limit hosts_with_counters{
    "fabric.usual_counters_share",
    0.5,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "If more of the hosts than this give their ports' error counters, the others must too."};
inline constexpr Limit crowded_pairs{"fabric.crowded_least_count",
                                     3,
                                     Unit::count,
                                     Source::ours,
                                     std::nullopt,
                                     "Fewer pairs that are slow only while all run at once are no pattern."};
}  // namespace blame_limits

namespace load_limits {
inline constexpr Limit leaf_warns{"bisection.leaf_warn_above",
                                  0.15,
                                  Unit::fraction,
                                  Source::ours,
                                  warns_above,
                                  "1 - a leaf's share / that of other leaves."};
inline constexpr Limit leaf_fails{"bisection.leaf_fail_above", 0.25, Unit::fraction, Source::ours, fails_above};
inline constexpr Limit least_peer_leaves{
    "bisection.least_peer_leaves_count",
    3,
    Unit::count,
    Source::ours,
    std::nullopt,
    "A leaf is compared with this many or more, itself included. Of two, either may be the odd one."};
inline constexpr Limit leaf_least_ranks{
    "bisection.leaf_least_ranks_count",
    2,
    Unit::count,
    Source::ours,
    std::nullopt,
    "A leaf is blamed only if it has this many of the job's ranks. With one, it may be that rank's adapter."};
inline constexpr Limit standard_errors{
    "bisection.standard_errors_count",
    5,
    Unit::count,
    Source::ours,
    std::nullopt,
    "A leaf's shortfall must be this far beyond chance, so that thousands of sound leaves raise no alarm."};
inline constexpr Limit rails_explain_share{
    "bisection.rails_explain_share",
    0.75,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "A leaf is named with only its slow rails if they make up this share of what it loses on all rails."};
inline constexpr Limit uneven_above{
    "bisection.most_even_spread",
    0.1,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "A rail is uneven, as under static routing, if its unluckiest pairs are this far below its median."};
inline constexpr Limit unluckiest_quantile{"bisection.unluckiest_quantile",
                                           0.02,
                                           Unit::fraction,
                                           Source::ours,
                                           std::nullopt,
                                           "The quantile of a rail's shares that stands for its unluckiest pairs."};
inline constexpr Limit spread_lower_quantile{
    "bisection.spread_lower_quantile",
    0.10,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "The spread among a leaf's pairs is 1 - this quantile of their shares / the next."};
inline constexpr Limit spread_upper_quantile{"bisection.spread_upper_quantile", 0.90, Unit::fraction, Source::ours};
inline constexpr Limit uneven_pairings{
    "bisection.uneven_pairings_count",
    24,
    Unit::count,
    Source::ours,
    std::nullopt,
    "An uneven network is loaded this often, to tell a weak leaf from chance collisions."};
inline constexpr Limit slow_pairings_share{
    "bisection.slow_pairings_share",
    0.6,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "Without a topology, a host is taken to be on a weak leaf if it is slow in this share of the pairings."};
}  // namespace load_limits

}  // namespace gpuaccept::acceptance
