#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "reporting/analysis/statistics.hpp"
#include "reporting/criteria/policy.hpp"

// The policy's side of analysis::find_peers(), for every rule that compares like parts.

namespace gpuaccept::acceptance {

namespace peer_limits {
inline constexpr Limit least_fast_parts{
    "peers.least_fast_part_count",
    analysis::PeerRules{}.least_fast_parts,
    Unit::count,
    Source::ours,
    std::nullopt,
    "A faster group is the reference only if it has this many parts, and this share of them all."};
inline constexpr Limit least_fast_share{"peers.least_fast_share", analysis::PeerRules{}.least_fast_share,
                                        Unit::fraction, Source::ours};
inline constexpr Limit agree_within{
    "peers.agree_within", analysis::PeerRules{}.agree_within,
    Unit::fraction,       Source::ours,
    std::nullopt,         "How far that group's fastest part may be ahead of its slowest."};
inline constexpr Limit least_parts_for_spread{
    "peers.least_part_count_for_spread",
    analysis::PeerRules{}.least_parts_for_spread,
    Unit::count,
    Source::ours,
    std::nullopt,
    "From this many parts on, the differences between them show how far healthy ones spread."};
inline constexpr Limit share_of_lead{
    "peers.least_share_of_lead",
    analysis::PeerRules{}.share_of_lead,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "A faster group must lead by the warning limit, and each of its parts by this share of it."};
inline constexpr Limit spread_margin{
    "peers.spread_margin",
    analysis::PeerRules{}.spread_margin,
    Unit::rate,
    Source::ours,
    std::nullopt,
    "The slowest of N healthy parts may lie as far out as the slowest of N times this many would."};
inline constexpr Limit standard_errors{"peers.noise_standard_errors",
                                       analysis::PeerRules{}.standard_errors,
                                       Unit::rate,
                                       Source::ours,
                                       std::nullopt,
                                       "A difference of up to this many standard errors is put down to noise."};
inline constexpr Limit lead_factor_of_a_few{
    "peers.lead_factor_of_a_few",
    analysis::PeerRules{}.lead_factor_of_a_few,
    Unit::rate,
    Source::ours,
    std::nullopt,
    "Fewer parts than make a group cast doubt on the rest only if they lead by this many times the warning limit."};
inline constexpr std::array all{least_fast_parts, least_fast_share, agree_within,    least_parts_for_spread,
                                share_of_lead,    spread_margin,    standard_errors, lead_factor_of_a_few};
}  // namespace peer_limits

/// `thresholds` are the rule's own, on a part's shortfall.
analysis::PeerRules peer_rules(const Policy& policy, const Thresholds& thresholds);

/// A warning that blames no host, if the peers are in doubt. `measure` is like "bf16 GEMM". `host_of` gives the host of
/// the part at a position.
std::optional<PartResult> doubt_about(const analysis::PeerGroupRate& peers, std::string_view measure,
                                      const std::function<std::string(std::size_t)>& host_of);

}  // namespace gpuaccept::acceptance
