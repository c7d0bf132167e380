#pragma once

#include <map>

#include "reporting/rules/rule.hpp"

// A mixture of experts waits for its all-to-alls, so a sound group's pace depends on the way between its hosts.

namespace gpuaccept::acceptance {

enum class Way : std::uint8_t {
  no_network,      ///< the group is inside one host, or one NVLink domain
  network,         ///< it gets the whole rate of its links
  shared_uplinks,  ///< it may leave its leaf switch, in a network where that costs some of the rate
};

/// The test once for each way, with only the groups that took it.
std::map<Way, analysis::Performance> split_by_way(const analysis::Performance& test, const Results& results,
                                                  const Criteria& criteria);

/// The row of a rule of speed for groups that share uplinks.
PartResult uncompared_groups(const analysis::Performance& test);

}  // namespace gpuaccept::acceptance
