#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/results/gpu_path.hpp"
#include "reporting/results/telemetry.hpp"

// What each host is made of, read before any load. Text that could not be read is empty, and a number has no value.

namespace gpuaccept {

using OptionalCount = std::optional<std::int64_t>;

/// How much the job could learn of a GPU, from the least to the most.
enum class GpuAccess {
  unread,    ///< it is on the PCI bus, and NVML does not work
  withheld,  ///< the scheduler or the container keeps it from this job
  unlisted,  ///< it is on the PCI bus, and the driver does not list it
  listed,
};
inline constexpr std::array<std::string_view, 4> gpu_access_names{"unread", "withheld", "unlisted", "listed"};

struct GpuInventory {
  GpuAccess access = GpuAccess::listed;
  std::string pci_address;    ///< "0000:18:00.0"
  std::string pci_device;     ///< "0x2330"
  std::string kernel_driver;  ///< "nvidia", "vfio-pci"; "none" when it has none
  std::string problem;        ///< why a listed GPU did not answer
  std::string name;
  std::string uuid;
  std::string serial;
  std::string vbios;
  std::string ecc;              ///< "on", "off", or "none" on a GPU without it
  std::string virtualization;   ///< "none", "passthrough", "vgpu" or "vgpu host"
  std::string near_cpus;        ///< "0-31,64-95"
  std::string other_processes;  ///< "pid 4242 (1024 MiB), ...", or "none"
  OptionalCount in_job;         ///< 1 if one of the job's ranks drives it; no value where no rank drives any
  OptionalCount power_limit_w;
  OptionalCount default_power_limit_w;
  OptionalCount remap_pending;  ///< 0 or 1; before Ampere, of a retired page
  OptionalCount remap_failed;   ///< 0 or 1
  OptionalCount mig;            ///< 0 or 1
  OptionalCount pcie_width;
  OptionalCount pcie_system_width;  ///< the most that the card and its slot allow together
  OptionalCount pcie_card_width;    ///< the most that the card allows
  OptionalCount pcie_generation;    ///< an idle GPU lowers it
  OptionalCount pcie_system_generation;
  OptionalCount nvlinks;  ///< up or not
  OptionalCount nvlinks_active;
  OptionalCount numa_node;
  OptionalCount c2c_links;  ///< to a Grace CPU, up or not
  OptionalCount c2c_links_active;
  OptionalCount recovery_action;  ///< what the driver asks for, such as a reset; 0 for nothing
  std::string degraded_bridge;    ///< a PCIe link above its own that trained under what both its ends allow

  bool operator==(const GpuInventory&) const = default;
  static constexpr void fields(auto& field) {
    field("access", &GpuInventory::access, {.words = gpu_access_names});
    field("pci_address", &GpuInventory::pci_address);
    field("pci_device", &GpuInventory::pci_device);
    field("kernel_driver", &GpuInventory::kernel_driver);
    field("problem", &GpuInventory::problem);
    field("name", &GpuInventory::name);
    field("uuid", &GpuInventory::uuid);
    field("serial", &GpuInventory::serial);
    field("vbios", &GpuInventory::vbios);
    field("ecc", &GpuInventory::ecc);
    field("virtualization", &GpuInventory::virtualization);
    field("near_cpus", &GpuInventory::near_cpus);
    field("other_processes", &GpuInventory::other_processes);
    field("in_job", &GpuInventory::in_job);
    field("power_limit_w", &GpuInventory::power_limit_w, {.units = "W"});
    field("default_power_limit_w", &GpuInventory::default_power_limit_w, {.units = "W"});
    field("remap_pending", &GpuInventory::remap_pending);
    field("remap_failed", &GpuInventory::remap_failed);
    field("mig", &GpuInventory::mig);
    field("pcie_width", &GpuInventory::pcie_width);
    field("pcie_system_width", &GpuInventory::pcie_system_width);
    field("pcie_card_width", &GpuInventory::pcie_card_width);
    field("pcie_generation", &GpuInventory::pcie_generation);
    field("pcie_system_generation", &GpuInventory::pcie_system_generation);
    field("nvlinks", &GpuInventory::nvlinks);
    field("nvlinks_active", &GpuInventory::nvlinks_active);
    field("numa_node", &GpuInventory::numa_node);
    field("c2c_links", &GpuInventory::c2c_links, {.may_be_absent = true});
    field("c2c_links_active", &GpuInventory::c2c_links_active, {.may_be_absent = true});
    field("recovery_action", &GpuInventory::recovery_action, {.may_be_absent = true});
    field("degraded_bridge", &GpuInventory::degraded_bridge, {.may_be_absent = true});
  }
};

/// The width that the GPU's PCIe link should have, if it has less. A vGPU's link is imaginary, and a GPU beside a Grace
/// CPU moves its data over NVLink-C2C.
inline OptionalCount narrowed_from(const GpuInventory& gpu) {
  const OptionalCount full = std::max(gpu.pcie_system_width, gpu.pcie_card_width);
  return gpu.pcie_width && gpu.pcie_width < full && gpu.virtualization != "vgpu" && !is_beside_grace(gpu.name)
             ? full
             : std::nullopt;
}

/// Stands for a limit that is not set.
inline constexpr std::int64_t unlimited_bytes = INT64_MAX;

/// How `nvml_problem` begins where the library is there, and the driver is not or does not match it.
inline constexpr std::string_view nvml_does_not_start = "NVML does not start";

/// The value of `iommu` that can break GPUDirect. The others are "off" and "passthrough".
inline constexpr std::string_view iommu_translates = "translating";
/// All that a user but root can learn of `acs`. A site may well have turned it off since.
inline constexpr std::string_view acs_on_at_boot = "on at boot";

struct HostInventory {
  std::string host;
  std::string product;         ///< the firmware's name for the machine
  std::string kernel;          ///< its release
  std::string driver;          ///< NVIDIA's, "570.86.15"
  std::string virtualization;  ///< "none", or the hypervisor's name
  std::string nvml_problem;    ///< why NVML gave no list of GPUs, or left one out of it
  OptionalCount pci_devices;   ///< of every kind
  OptionalCount nvswitches;
  OptionalCount numa_nodes;
  OptionalCount memlock_bytes;     ///< the least among the host's ranks
  OptionalCount shm_bytes;         ///< the size of /dev/shm
  std::vector<GpuInventory> gpus;  ///< by PCI address
  std::vector<NetworkPort> rdma_ports;
  std::vector<NetworkPort> interfaces;  ///< the physical ones that belong to no RDMA port
  std::string serial;                   ///< only root may read it
  std::string bios;
  std::string cpu;                   ///< its model
  std::string cpu_governor;          ///< "performance"; several are joined by "and"
  std::string cpu_frequency_driver;  ///< "intel_pstate"
  OptionalCount memory_bytes;        ///< of the NUMA nodes that have CPUs
  std::string numa_balancing;        ///< "on" or "off"
  std::string iommu;
  std::string acs;          ///< "on" or "off", at the switches between a GPU and its peers; empty without such a switch
  std::string acs_bridges;  ///< the ports at which it is on
  std::vector<Disk> disks;

  static constexpr void fields(auto& field) {
    field("name", &HostInventory::host);
    field("product", &HostInventory::product);
    field("kernel", &HostInventory::kernel);
    field("driver", &HostInventory::driver);
    field("virtualization", &HostInventory::virtualization);
    field("nvml_problem", &HostInventory::nvml_problem);
    field("pci_devices", &HostInventory::pci_devices);
    field("nvswitches", &HostInventory::nvswitches);
    field("numa_nodes", &HostInventory::numa_nodes);
    field("memlock_bytes", &HostInventory::memlock_bytes, {.units = "byte"});
    field("shm_bytes", &HostInventory::shm_bytes, {.units = "byte"});
    field("serial", &HostInventory::serial, {.may_be_absent = true});
    field("bios", &HostInventory::bios, {.may_be_absent = true});
    field("cpu", &HostInventory::cpu, {.may_be_absent = true});
    field("cpu_governor", &HostInventory::cpu_governor, {.may_be_absent = true});
    field("cpu_frequency_driver", &HostInventory::cpu_frequency_driver, {.may_be_absent = true});
    field("numa_balancing", &HostInventory::numa_balancing, {.may_be_absent = true});
    field("iommu", &HostInventory::iommu, {.may_be_absent = true});
    field("acs", &HostInventory::acs, {.may_be_absent = true});
    field("acs_bridges", &HostInventory::acs_bridges, {.may_be_absent = true});
    field("memory_bytes", &HostInventory::memory_bytes, {.units = "byte", .may_be_absent = true});
    field.others(&HostInventory::gpus, &HostInventory::rdma_ports, &HostInventory::interfaces, &HostInventory::disks);
  }
};

/// One finding of `preflight --role hypervisor` or `--role guest`.
struct SetupFinding {
  std::string id;
  std::string status;  ///< as a check spells it
  std::string detail;
  std::string advice;

  bool operator==(const SetupFinding&) const = default;
  static constexpr void fields(auto& field) {
    field("id", &SetupFinding::id);
    field("status", &SetupFinding::status);
    field("detail", &SetupFinding::detail);
    field("advice", &SetupFinding::advice);
  }
};

struct Inventory {
  std::vector<HostInventory> hosts;  ///< in the order of their first ranks; empty when no inventory was taken
  OptionalCount expected_gpus;       ///< --expect-gpus
  std::vector<SetupFinding> setup;   ///< of the one host in Results::ranks
};

}  // namespace gpuaccept
