#pragma once

#include "reporting/analysis/network/fabric.hpp"

// Rings and pair tests keep to their rails. An all-to-all does not, so it needs the switches that join the rails, or
// else NCCL must first pass its data over NVLink to a GPU of the right rail.

namespace gpuaccept::analysis {

using RankGroups = std::vector<std::vector<int>>;

/// Each group has one rank of each of two distant hosts, a rail further on in the second. With an odd number of hosts,
/// some have three. NCCL has no other GPU of such a host to go through, so their data must cross between the rails.
RankGroups groups_across_rails(const std::vector<Rank>& ranks);

/// All the ranks of neighbouring hosts: at most that many hosts, or three where one would be left over. The groups are
/// as even as can be.
RankGroups groups_of_hosts(const std::vector<Rank>& ranks, int most_hosts);

/// Pairs of rails, the lower first.
using RailPairs = std::set<std::pair<int, int>>;

/// What the groups across rails could not reach.
struct RailGaps {
  RailPairs everywhere;        ///< rails between which no two hosts could exchange data
  std::vector<int> elsewhere;  ///< the ranks of the other groups that could not
  bool is_empty() const { return everywhere.empty() && elsewhere.empty(); }
};

/// The ranks whose group across rails NVLink joins, so that it shows nothing of the network. Sorted.
std::vector<int> ranks_that_bypass_rails(const FabricTest& test, const std::vector<Rank>& ranks);

/// The rails between which the network carried data.
RailPairs joined_rails(const FabricTest& test, const std::vector<Rank>& ranks);

/// `known_joined` are those that earlier runs have shown to be.
RailGaps gaps_between_rails(const FabricTest& test, const std::vector<Rank>& ranks, RailPairs known_joined = {});

/// The mean rate of the pairs across rails, over that of the pairs along rails with all links just as busy.
std::optional<double> share_across_rails(const FabricTest& test, const std::vector<Rank>& ranks,
                                         const FabricLimits& limits);

}  // namespace gpuaccept::analysis
