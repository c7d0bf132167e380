#pragma once

#include <map>
#include <set>

#include "reporting/rules/rule.hpp"

// What the two halves of the `inventory` rule share.

namespace gpuaccept::acceptance {

/// All that the rule reads of a run. A retest renews some of its hosts.
struct FleetInventory {
  FleetInventory(const Results& results, const Order& order);

  /// Takes these hosts from a later inventory, and its new ones too while GPUs are lacking. Returns those that it took.
  std::vector<std::string> renew(const FleetInventory& later, const std::set<std::string>& hosts);

  Inventory inventory;
  std::vector<Rank> ranks;
  std::map<std::string, std::int64_t> pcie_width_under_load;  ///< by UUID; an idle GPU may narrow its link
  std::set<std::string> used_ports;  ///< the names of those that carried a test on any host; empty where nothing tells
  int ordered_power_limit_w = 0;
};

Checks judge_inventory(const FleetInventory& fleet);

struct HostGpu {
  const HostInventory* host;
  const GpuInventory* gpu;
};

inline constexpr std::string_view nvlink_advice =
    "See 'nvidia-smi nvlink --status' and the fabric manager's log; a link that stays down needs the board or its "
    "tray reseated.";

/// Gathers findings, so that one fault on many parts is told once.
class InventoryRemarks {
 public:
  struct Remark {
    std::string what;
    std::string_view advice;
    Part part{Part::Kind::gpu};
    std::vector<std::string> gpus;  ///< "node07 0000:18:00.0, serial 1654922006536"
  };

  explicit InventoryRemarks(const std::vector<Rank>& ranks) : ranks_(ranks) {}

  /// Of the whole fleet.
  Remark& remark(Status status, const std::string& what, std::string_view advice);
  void note(Status status, const HostInventory& host, const std::string& what, std::string_view advice);
  void note(Status status, const HostGpu& at, const std::string& what, std::string_view advice);
  /// The warnings, the gaps and the failures each make a check.
  Checks checks() const;

 private:
  Check check_of(Status status) const;

  const std::vector<Rank>& ranks_;
  std::map<Status, std::vector<Remark>> remarks_;
};

/// Notes the hosts, GPUs and ports that are unlike their peers.
void compare_with_fleet(const FleetInventory& fleet, const std::vector<HostGpu>& gpus, InventoryRemarks& remarks);

}  // namespace gpuaccept::acceptance
