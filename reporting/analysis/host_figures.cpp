#include "reporting/analysis/host_figures.hpp"

#include <cmath>

#include <fmt/format.h>

#include "reporting/results/part_names.hpp"

namespace gpuaccept::analysis {

std::map<std::string, std::vector<HostFigure>> host_figures_of(const Results& results) {
  using enum HostFigure::Kind;
  std::map<std::string, std::vector<HostFigure>> figures;
  for (const HostInventory& host : results.inventory.hosts) {
    if (host.memory_bytes.value_or(0) <= 0)
      continue;  // its sysfs was not read, so it may have drives that are not listed
    double lanes = 0;
    // A hypervisor's volumes look like NVMe drives too, and a guest's owner may add more.
    for (const Disk& disk : host.disks) lanes += static_cast<double>(disk.pcie_width.value_or(0));
    figures[host.host].push_back({memory_size, "memory_gib", "", static_cast<double>(*host.memory_bytes) / 0x1p30});
    if (host.virtualization == "none") figures[host.host].push_back({nvme_lanes, "nvme_lanes", "", lanes});
  }
  for (const HostTest& test : results.probes.host_tests) {
    if (test.tiny || !(test.rate() > 0) || !std::isfinite(test.rate())) continue;
    const Rank& own = results.ranks[test.rank];
    if (test.probe == HostProbe::launch) {
      figures[own.host].push_back(
          {launch_rate, "launches_per_ms", slot_name(own), test.rate(), test.other_load, test.rank});
    } else {
      figures[own.host].push_back({memory_bandwidth, fmt::format("memory_gb_per_second_on_{}_cores", test.threads),
                                   fmt::format("NUMA node {}", test.numa_node), test.rate(), test.other_load});
    }
  }
  return figures;
}

}  // namespace gpuaccept::analysis
