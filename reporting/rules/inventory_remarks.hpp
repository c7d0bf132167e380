#pragma once

#include <map>

#include "reporting/rules/rules.hpp"

// What the two halves of the `inventory` rule share.

namespace gpuaccept::acceptance {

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
    std::vector<std::string> hosts, parts;
    std::vector<int> ranks;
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
void compare_with_fleet(const std::vector<HostInventory>& hosts, const std::vector<HostGpu>& gpus,
                        InventoryRemarks& remarks);

}  // namespace gpuaccept::acceptance
