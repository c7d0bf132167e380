#include <algorithm>

#include <fmt/format.h>

#include "reporting/analysis/odd_ones_out.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/rules/inventory.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::acceptance {
namespace {

constexpr std::string_view alike_advice = "Give like hosts the same driver, firmware and settings.";

class FleetComparison {
 public:
  FleetComparison(const std::vector<HostInventory>& hosts, const std::vector<HostGpu>& gpus, InventoryRemarks& remarks)
      : hosts_(hosts), gpus_(gpus), remarks_(remarks) {}

  void compare() {
    compare_hosts();
    compare_gpus();
    compare_ports();
  }

 private:
  template <typename Part, typename Value>
  void note_odd_ones(Status status, const std::vector<Part>& parts, std::string_view name, Value value_of,
                     std::string_view advice) {
    const std::vector<std::string> values = each_of(parts, value_of);
    const std::vector<analysis::Variant> all = analysis::variants_of(values);
    for (const analysis::Variant& odd : analysis::odd_ones_out(values)) {
      const std::string& other = all[odd.value == all[0].value ? 1 : 0].value;
      for (const std::size_t member : odd.members) {
        remarks_.note(status, parts[member], fmt::format("{} {}, where others have {}", name, odd.value, other),
                      advice);
      }
    }
  }

  /// Hosts of one make, with one model of GPU.
  std::map<std::string, std::vector<const HostInventory*>> like_hosts() const {
    std::map<std::string, std::vector<const HostInventory*>> kinds;
    for (const HostInventory& host : hosts_) {
      const auto listed = std::ranges::find(host.gpus, GpuAccess::listed, &GpuInventory::access);
      kinds[host.product + (listed == host.gpus.end() ? "" : listed->name)].push_back(&host);
    }
    return kinds;
  }

  void compare_hosts() {
    note_odd_ones(Status::warn, hosts_, "driver", &HostInventory::driver, alike_advice);
    for (const auto& [kind, hosts] : like_hosts()) {
      // Where the PCI bus cannot be read, a GPU that is outside the job cannot be told from a missing one.
      std::size_t most = 0;
      for (const HostInventory* host : hosts) most = std::max(most, host->gpus.size());
      for (const HostInventory* host : hosts) {
        const bool bus_shows_them = std::ranges::none_of(host->gpus, &std::string::empty, &GpuInventory::pci_device);
        if (!host->pci_devices || !bus_shows_them || host->gpus.empty() || host->gpus.size() == most) continue;
        remarks_.note(host->virtualization == "none" ? Status::fail : Status::warn, *host,
                      fmt::format("{} GPUs on the PCI bus, where like hosts have {}", host->gpus.size(), most),
                      "A GPU that is not on the bus is unpowered, unseated or dead: see the BMC's event log.");
      }
    }
  }

  void compare_gpus() {
    std::map<std::string, std::vector<HostGpu>> by_model;
    for (const HostGpu& each : gpus_) {
      if (each.gpu->access == GpuAccess::listed && each.gpu->problem.empty()) by_model[each.gpu->name].push_back(each);
    }
    for (const auto& [model, gpus] : by_model) {
      note_odd_ones(
          Status::warn, gpus, "VBIOS", [](const HostGpu& at) { return at.gpu->vbios; }, alike_advice);
      const auto limit = [](const HostGpu& at) {
        return at.gpu->power_limit_w ? fmt::format("{} W", *at.gpu->power_limit_w) : "";
      };
      note_odd_ones(Status::warn, gpus, "power limit", limit, alike_advice);
      const auto best = [&gpus = gpus](OptionalCount GpuInventory::*member) {
        OptionalCount most;
        for (const HostGpu& at : gpus) most = std::max(most, at.gpu->*member);
        return most;
      };
      const OptionalCount links = best(&GpuInventory::nvlinks_active);
      const OptionalCount generation = best(&GpuInventory::pcie_system_generation);
      for (const HostGpu& at : gpus) {
        const GpuInventory& gpu = *at.gpu;
        // Some drivers do not count a dead link at all.
        if (has_nvlink(model) && gpu.mig != 1 && gpu.nvlinks_active == gpu.nvlinks && gpu.nvlinks_active &&
            gpu.nvlinks_active < links) {
          remarks_.note(Status::fail, at, fmt::format("{} of {} NVLinks are up", *gpu.nvlinks_active, *links),
                        nvlink_advice);
        }
        if (gpu.pcie_system_generation && gpu.pcie_system_generation < generation) {
          remarks_.note(
              Status::warn, at,
              fmt::format("PCIe generation {}, where others have {}", *gpu.pcie_system_generation, *generation),
              alike_advice);
        }
      }
    }
  }

  void compare_ports() {
    constexpr std::string_view advice =
        "Check the port's cable, its switch port and the subnet manager, as with 'ibstat'.";
    for (const auto& [kind, hosts] : like_hosts()) {
      const std::ptrdiff_t most_up = usual_ports_up(hosts);
      std::map<std::string, std::vector<float>> rates_up;  // by the port's name
      for (const HostInventory* host : hosts) {
        for (const NetworkPort& port : host->rdma_ports) {
          if (port.active) rates_up[port.name].push_back(port.rate_gbps > 0 ? port.rate_gbps : 0);
        }
      }
      for (const auto& [name, rates] : rates_up) {
        if (2 * rates.size() < hosts.size()) continue;  // a port that few hosts use is no part of the design
        const float usual_rate = std::ranges::max(rates);
        for (const HostInventory* host : hosts) {
          const auto port = std::ranges::find(host->rdma_ports, name, &NetworkPort::name);
          const auto up = std::ranges::count_if(host->rdma_ports, &NetworkPort::active);
          if (port == host->rdma_ports.end() || !port->active) {
            if (up >= most_up) continue;  // its adapters are only named or numbered otherwise
            const char* state = port == host->rdma_ports.end() ? "missing" : "down";
            remarks_.note(Status::fail, *host, fmt::format("RDMA port {} is {}, and up on other hosts", name, state),
                          advice);
          } else if (port->rate_gbps < usual_rate) {
            remarks_.note(Status::warn, *host,
                          fmt::format("RDMA port {} runs at {:g} of {:g} Gb/s", name, port->rate_gbps, usual_rate),
                          advice);
          }
        }
      }
    }
  }

  /// What half or more of the hosts reach.
  static std::ptrdiff_t usual_ports_up(const std::vector<const HostInventory*>& hosts) {
    auto counts =
        each_of(hosts, [](auto* host) { return std::ranges::count_if(host->rdma_ports, &NetworkPort::active); });
    std::ranges::sort(counts);
    return counts[counts.size() / 2];
  }

  const std::vector<HostInventory>& hosts_;
  const std::vector<HostGpu>& gpus_;
  InventoryRemarks& remarks_;
};

}  // namespace

void compare_with_fleet(const std::vector<HostInventory>& hosts, const std::vector<HostGpu>& gpus,
                        InventoryRemarks& remarks) {
  FleetComparison(hosts, gpus, remarks).compare();
}

}  // namespace gpuaccept::acceptance
