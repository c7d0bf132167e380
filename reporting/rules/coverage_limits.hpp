#pragma once

#include "reporting/criteria/policy.hpp"

// The limits of `coverage`, which the judge applies to all the runs together.

namespace gpuaccept::acceptance::coverage_limits {

inline constexpr Limit nodes_together{"coverage.least_share_together",
                                      0.90,
                                      Unit::fraction,
                                      Source::ours,
                                      std::nullopt,
                                      "The share of the accepted nodes that one run must have had together."};
inline constexpr Limit share_of_training{
    "coverage.least_share_of_training",
    0.90,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "A late or retested node must train for this share of the time that the others did."};
inline constexpr Limit share_to_show{
    "coverage.retest_share_of_load",
    0.5,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "To clear a fault that takes time to show, such as heat, a retest must train for this share of the first run,"};
inline constexpr Limit longest_to_show{
    "coverage.longest_retest_load_seconds", 600, Unit::rate, Source::ours, std::nullopt,
    "or for this long, if that is less."};

}  // namespace gpuaccept::acceptance::coverage_limits
