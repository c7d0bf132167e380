#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "reporting/results/fields.hpp"

// What `check-node` knows of a node in service, beyond what any run records.

namespace gpuaccept {

/// How far one error counter of one part has risen since an earlier check.
struct CounterRise {
  std::string part;  ///< a PCI address, or a name such as "mlx5_0:1"
  std::string name;  ///< "link_downed", "xid.79"
  std::int64_t before = 0;
  std::int64_t after = 0;
  double seconds = 0;  ///< between the two readings

  bool operator==(const CounterRise&) const = default;
  static constexpr void fields(auto& field) {
    field("part", &CounterRise::part);
    field("name", &CounterRise::name);
    field("before", &CounterRise::before, {.range = not_negative});
    field("after", &CounterRise::after, {.range = not_negative});
    field("seconds", &CounterRise::seconds, {.units = "s", .range = not_negative});
  }
};

struct NodeCheck {
  double uptime_seconds = std::numeric_limits<double>::quiet_NaN();
  int management_ports = 0;  ///< active ports of NVSwitches. Only root can tell them, and its inventory leaves them out
  std::string period;        ///< when the counters rose, as in "during job 4711"; empty where nothing was remembered
  std::vector<CounterRise> rises;  ///< of the counters that are above 0

  bool operator==(const NodeCheck&) const = default;
  static constexpr void fields(auto& field) {
    field("uptime_seconds", &NodeCheck::uptime_seconds, {.units = "s"});
    field("management_ports", &NodeCheck::management_ports, {.range = not_negative});
    field("period", &NodeCheck::period);
    field.others(&NodeCheck::rises);
  }
};

}  // namespace gpuaccept
