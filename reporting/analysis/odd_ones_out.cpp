#include "reporting/analysis/odd_ones_out.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

std::string reading_text(OptionalCount reading, std::string_view before = "", std::string_view after = "") {
  return reading ? fmt::format("{}{}{}", before, *reading, after) : "";
}

std::string flag_text(OptionalCount flag, const char* if_set, const char* if_clear) {
  return !flag ? "" : *flag != 0 ? if_set : if_clear;
}

/// To three figures, since equal hosts' memory differs by a few pages.
std::string size_text(OptionalCount bytes) {
  if (!bytes || bytes == unlimited_bytes) return bytes ? "unlimited" : "";
  auto size = static_cast<double>(*bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (size < 999.5) return fmt::format("{:.3g} {}", size, unit);
    size /= 1024;
  }
  return fmt::format("{:.3g} TiB", size);
}

std::string gpu_count_text(const HostInventory& host) {
  if (host.gpus.empty() && !host.pci_devices && !host.nvml_problem.empty()) return "";
  std::string text = std::to_string(host.gpus.size());
  for (const auto& [access, words] :
       {std::pair{GpuAccess::unread, "not read"}, std::pair{GpuAccess::withheld, "outside this job"},
        std::pair{GpuAccess::unlisted, "not listed by the driver"}}) {
    const auto count = std::ranges::count(host.gpus, access, &GpuInventory::access);
    if (count > 0) text += fmt::format(", {} {}", count, words);
  }
  return text;
}

/// "8 up at 400 Gb/s; down: mlx5_2:1".
std::string ports_text(const std::vector<NetworkPort>& ports) {
  std::map<std::string, int> up;
  std::vector<std::string> down;
  for (const NetworkPort& port : ports) {
    if (port.active) ++up[port.rate_gbps > 0 ? fmt::format(" at {:g} Gb/s", port.rate_gbps) : ""];
    if (!port.active) down.push_back(port.name);
  }
  std::vector<std::string> parts;
  parts.reserve(up.size() + 1);
  for (const auto& [rate, count] : up) parts.push_back(fmt::format("{} up{}", count, rate));
  if (!down.empty()) parts.push_back(fmt::format("down: {}", fmt::join(down, ", ")));
  return parts.empty() ? "none" : joined(parts, "; ");
}

std::string firmware_text(const std::vector<NetworkPort>& ports) {
  std::set<std::string> versions;
  for (const NetworkPort& port : ports) versions.insert(port.firmware);
  versions.erase("");
  return joined(versions, ", ");
}

/// "4 on node 0, 4 on node 1".
std::string numa_placement_text(const HostInventory& host) {
  std::map<std::int64_t, int> gpus_by_node;
  for (const GpuInventory& gpu : host.gpus) {
    if (gpu.numa_node) ++gpus_by_node[*gpu.numa_node];
  }
  std::string text;
  for (const auto& [node, count] : gpus_by_node) {
    text += fmt::format("{}{} on node {}", text.empty() ? "" : ", ", count, node);
  }
  return text;
}

struct DescribedPart {
  std::string name;
  std::vector<Fact> facts;
};

void add_spreads(std::vector<FactSpread>& spreads, const std::string& among, const std::vector<DescribedPart>& parts) {
  for (std::size_t fact = 0; !parts.empty() && fact < parts.front().facts.size(); ++fact) {
    const auto values = transformed(parts, [&](const DescribedPart& part) {
      return part.facts[fact].value.empty() ? "not read" : part.facts[fact].value;
    });
    FactSpread spread{.among = among, .name = parts.front().facts[fact].name};
    for (const Variant& variant : variants_of(values)) {
      spread.shares.push_back({.value = variant.value});
      for (const std::size_t member : variant.members) spread.shares.back().parts.push_back(parts[member].name);
    }
    spreads.push_back(std::move(spread));
  }
}

}  // namespace

std::vector<Variant> variants_of(const std::vector<std::string>& values) {
  std::vector<Variant> variants;
  std::map<std::string_view, std::size_t> places;
  for (std::size_t member = 0; member < values.size(); ++member) {
    if (values[member].empty()) continue;
    const auto [place, is_new] = places.try_emplace(values[member], variants.size());
    if (is_new) variants.push_back({.value = values[member]});
    variants[place->second].members.push_back(member);
  }
  std::ranges::stable_sort(variants, std::greater{}, [](const Variant& variant) { return variant.members.size(); });
  return variants;
}

std::vector<Variant> odd_ones_out(const std::vector<std::string>& values) {
  std::vector<Variant> variants = variants_of(values);
  if (variants.size() < 2) return {};
  if (variants[0].members.size() > variants[1].members.size()) variants.erase(variants.begin());
  return variants;
}

std::vector<Fact> facts_of(const GpuInventory& gpu) {
  const std::string remaps = gpu.ecc == "none"       ? "none"
                             : gpu.remap_failed == 1 ? "failed"
                                                     : flag_text(gpu.remap_pending, "pending", "none pending");
  return {
      {"VBIOS", gpu.vbios},
      {"Power limit", reading_text(gpu.power_limit_w, "", " W")},
      {"Default power limit", reading_text(gpu.default_power_limit_w, "", " W")},
      {"ECC", gpu.ecc},
      {"Memory remaps", remaps},
      {"MIG", flag_text(gpu.mig, "on", "off")},
      {"PCIe width", reading_text(gpu.pcie_width, "x")},
      {"PCIe generation", reading_text(gpu.pcie_system_generation, "up to ")},
      {"NVLinks",
       gpu.nvlinks == 0 ? "none" : reading_text(gpu.nvlinks_active, "", reading_text(gpu.nvlinks, " up of "))},
      {"Virtualisation", gpu.virtualization},
      {"Other processes", gpu.other_processes.empty() || gpu.other_processes == "none" ? gpu.other_processes : "some"}};
}

std::vector<Fact> facts_of(const HostInventory& host) {
  return {{"Product", host.product},
          {"GPUs", gpu_count_text(host)},
          {"Driver", host.driver},
          {"Kernel", host.kernel},
          {"BIOS", host.bios},
          {"RDMA ports", ports_text(host.rdma_ports)},
          {"Adapters' firmware", firmware_text(host.rdma_ports)},
          {"Locked memory", size_text(host.memlock_bytes)},
          {"/dev/shm", size_text(host.shm_bytes)},
          {"CPU", host.cpu},
          {"CPU governor", host.cpu_governor},
          {"Memory", size_text(host.memory_bytes)},
          {"NUMA balancing", host.numa_balancing},
          {"IOMMU", host.iommu},
          {"NUMA nodes", reading_text(host.numa_nodes)},
          {"GPUs' placement", numa_placement_text(host)},
          {"Virtualisation", host.virtualization}};
}

std::vector<FactSpread> fact_spreads(const Inventory& inventory) {
  std::vector<DescribedPart> hosts;
  std::map<std::string, std::vector<DescribedPart>> gpus_by_model;
  for (const HostInventory& host : inventory.hosts) {
    hosts.push_back({host.host, facts_of(host)});
    for (const GpuInventory& gpu : host.gpus) {
      if (gpu.access != GpuAccess::listed) continue;
      gpus_by_model[gpu.name.empty() ? "unknown GPU" : gpu.name].push_back(
          {host.host + " " + gpu.pci_address, facts_of(gpu)});
    }
  }
  std::vector<FactSpread> spreads;
  add_spreads(spreads, "hosts", hosts);
  for (const auto& [model, gpus] : gpus_by_model) add_spreads(spreads, model, gpus);
  return spreads;
}

}  // namespace gpuaccept::analysis
