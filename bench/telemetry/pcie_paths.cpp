#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <unistd.h>

#include "bench/telemetry/host_paths.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::telemetry {
namespace {

std::string pci_folder(const std::string& address) { return "sys/bus/pci/devices/" + address; }

struct PcieLink {
  std::int64_t generation = 0;  ///< both are 0 where unknown
  std::int64_t lanes = 0;

  double gb_per_second() const {
    constexpr std::array each_lane{0.0, 0.25, 0.5, 0.985, 1.969, 3.938, 7.563};
    return each_lane.at(std::min<std::size_t>(generation, each_lane.size() - 1)) * static_cast<double>(lanes);
  }
  std::string text() const { return fmt::format("PCIe {} x{}", generation, lanes); }
};

/// `which` is "max" or "current".
PcieLink link_of(const HostFiles& files, const std::string& address, const std::string& which) {
  const std::string start = fmt::format("{}/{}_link_", pci_folder(address), which);
  const std::int64_t lanes = files.number(start + "width").value_or(0);
  // A link that is not there reads 0, 63 or 255.
  return {pcie_generation_of(files.line(start + "speed")).value_or(0), lanes <= 32 ? lanes : 0};
}

struct Hop {
  std::string lower_end;
  PcieLink most;
};

/// From the GPU up. Each link joins a device to the bridge above it; the step after that is inside a switch.
std::vector<Hop> hops_above(const HostFiles& files, const std::string& gpu_address) {
  const std::vector<std::string> chain = files.pci_chain(pci_folder(gpu_address));
  const std::string hypervisor = files.hypervisor();
  std::vector<Hop> hops;
  for (std::ptrdiff_t lower = std::ssize(chain) - 1; lower > 0; lower -= 2) {
    // A hypervisor invents its bridges and their rates. Only those of AWS are known to pass on the real ones.
    constexpr unsigned amazon = 0x1d0f;
    if (!hypervisor.empty() && hypervisor != "none" && files.pci_device(chain[lower - 1]).vendor != amazon) return {};
    const PcieLink below = link_of(files, chain[lower], "max");
    const PcieLink above = link_of(files, chain[lower - 1], "max");
    hops.push_back({chain[lower], {std::min(below.generation, above.generation), std::min(below.lanes, above.lanes)}});
    if (hops.back().most.gb_per_second() == 0) return {};
  }
  return hops;
}

}  // namespace

OptionalCount pcie_generation_of(const std::string& speed) {
  const double transfers = std::atof(speed.c_str());
  constexpr std::array least_transfers{2.5, 5.0, 8.0, 16.0, 32.0, 64.0};
  const auto generation = std::ranges::upper_bound(least_transfers, transfers) - least_transfers.begin();
  return generation == 0 ? std::nullopt : OptionalCount(generation);
}

std::string degraded_bridge(const HostFiles& files, const std::string& gpu_address) {
  for (const auto& [lower_end, most] : hops_above(files, gpu_address)) {
    const PcieLink now = link_of(files, lower_end, "current");
    if (lower_end != gpu_address && now.gb_per_second() > 0 && now.gb_per_second() < most.gb_per_second())
      return fmt::format("{} of {} at {}", now.text(), most.text(), lower_end);
  }
  return "";
}

std::pair<Distance, std::ptrdiff_t> nearness(const HostFiles& files, const std::string& one_address,
                                             const std::string& other_address) {
  if (one_address.empty() || other_address.empty()) return {};
  const std::vector<std::string> one = files.pci_chain(pci_folder(one_address));
  const std::ptrdiff_t bridges =
      std::ranges::mismatch(one, files.pci_chain(pci_folder(other_address))).in1 - one.begin();
  if (bridges > 0) return {Distance::same_pcie_switch, bridges};
  const OptionalCount node = files.number(pci_folder(one_address) + "/numa_node");
  const OptionalCount other_node = files.number(pci_folder(other_address) + "/numa_node");
  if (!node || !other_node) return {};
  return {node == other_node ? Distance::same_numa_node : Distance::other_numa_node, 0};
}

std::vector<std::string> gpus_on_bus(const HostFiles& files) {
  std::vector<std::string> addresses;
  for (const std::string& address : files.entries("sys/bus/pci/devices")) {
    // A host has hundreds of devices, so the vendor goes first. A vGPU host shows virtual functions as further GPUs.
    if (files.line(pci_folder(address) + "/vendor") == "0x10de" && files.pci_device(address).is_nvidia_gpu() &&
        !files.exists(pci_folder(address) + "/physfn"))
      addresses.push_back(address);
  }
  return addresses;
}

GpuPath trace_path(const HostFiles& files, const GpuListing& listing, const std::string& gpu_address) {
  const std::string address = lower_case(gpu_address);
  GpuPath path{.gpus_in_host = static_cast<int>(std::max(gpus_on_bus(files).size(), listing.gpus.size()))};
  const std::string channels = "dev/nvidia-caps-imex-channels";
  path.imex_channels = static_cast<int>(std::ranges::count_if(files.entries(channels), [&](const std::string& name) {
    return ::access(files.path(channels + "/" + name).c_str(), R_OK) == 0;
  }));
  if (listing.nvlinks.contains(address)) path.nvlinks = listing.nvlinks.at(address);
  for (const NetworkPort& port : network_ports(files)) {
    if (nearness(files, address, port.pci_address).first == Distance::same_pcie_switch)
      path.near_ports.push_back(port.name);
  }
  std::ranges::sort(path.near_ports);

  const auto gpu = std::ranges::find(listing.gpus, address, &GpuInventory::pci_address);
  if (gpu != listing.gpus.end() && (is_beside_grace(gpu->name) || gpu->virtualization == "vgpu")) return path;
  const std::vector<Hop> hops = hops_above(files, address);
  if (!hops.empty()) {
    const Hop& narrowest = *std::ranges::min_element(hops, {}, [](const Hop& hop) { return hop.most.gb_per_second(); });
    path.own_link_gb_per_second = static_cast<float>(hops.front().most.gb_per_second());
    path.narrowest_link_gb_per_second = static_cast<float>(narrowest.most.gb_per_second());
    path.narrowest_link = fmt::format("{} at {}", narrowest.most.text(), narrowest.lower_end);
  } else if (gpu != listing.gpus.end()) {
    const PcieLink own{gpu->pcie_system_generation.value_or(0), gpu->pcie_system_width.value_or(0)};
    path.own_link_gb_per_second = static_cast<float>(own.gb_per_second());
  }
  return path;
}

}  // namespace gpuaccept::telemetry
