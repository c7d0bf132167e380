#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "reporting/results/telemetry.hpp"

// What each host is made of, read before any load. Text that could not be read is empty, and a number has no value.
// The tables at the end name each field once, for the gather and the results file alike.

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

  bool operator==(const GpuInventory&) const = default;
};

/// The width that the GPU's PCIe link should have, if it has less. A vGPU's link is imaginary, and a GPU beside a Grace
/// CPU moves its data over NVLink-C2C.
inline OptionalCount narrowed_from(const GpuInventory& gpu) {
  const OptionalCount full = std::max(gpu.pcie_system_width, gpu.pcie_card_width);
  const bool beside_grace = gpu.name.starts_with("NVIDIA GH") || gpu.name.starts_with("NVIDIA GB");
  return gpu.pcie_width && gpu.pcie_width < full && gpu.virtualization != "vgpu" && !beside_grace ? full : std::nullopt;
}

/// Stands for a limit that is not set.
inline constexpr std::int64_t unlimited_bytes = INT64_MAX;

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
};

/// One finding of `preflight --role hypervisor` or `--role guest`.
struct SetupFinding {
  std::string id;
  std::string status;  ///< as a check spells it
  std::string detail;
  std::string advice;

  bool operator==(const SetupFinding&) const = default;
};

struct Inventory {
  std::vector<HostInventory> hosts;  ///< in the order of their first ranks; empty when no inventory was taken
  OptionalCount expected_gpus;       ///< --expect-gpus
  std::vector<SetupFinding> setup;   ///< of the one host in Results::ranks
};

template <typename Record>
struct CountField {
  const char* name;
  OptionalCount Record::*member;
  const char* units = "1";
};

inline constexpr std::array gpu_text_fields{
    std::pair{"pci_address", &GpuInventory::pci_address},
    std::pair{"pci_device", &GpuInventory::pci_device},
    std::pair{"kernel_driver", &GpuInventory::kernel_driver},
    std::pair{"problem", &GpuInventory::problem},
    std::pair{"name", &GpuInventory::name},
    std::pair{"uuid", &GpuInventory::uuid},
    std::pair{"serial", &GpuInventory::serial},
    std::pair{"vbios", &GpuInventory::vbios},
    std::pair{"ecc", &GpuInventory::ecc},
    std::pair{"virtualization", &GpuInventory::virtualization},
    std::pair{"near_cpus", &GpuInventory::near_cpus},
    std::pair{"other_processes", &GpuInventory::other_processes},
};

inline constexpr std::array<CountField<GpuInventory>, 14> gpu_count_fields{{
    {"in_job", &GpuInventory::in_job},
    {"power_limit_w", &GpuInventory::power_limit_w, "W"},
    {"default_power_limit_w", &GpuInventory::default_power_limit_w, "W"},
    {"remap_pending", &GpuInventory::remap_pending},
    {"remap_failed", &GpuInventory::remap_failed},
    {"mig", &GpuInventory::mig},
    {"pcie_width", &GpuInventory::pcie_width},
    {"pcie_system_width", &GpuInventory::pcie_system_width},
    {"pcie_card_width", &GpuInventory::pcie_card_width},
    {"pcie_generation", &GpuInventory::pcie_generation},
    {"pcie_system_generation", &GpuInventory::pcie_system_generation},
    {"nvlinks", &GpuInventory::nvlinks},
    {"nvlinks_active", &GpuInventory::nvlinks_active},
    {"numa_node", &GpuInventory::numa_node},
}};

inline constexpr std::array host_text_fields{
    std::pair{"name", &HostInventory::host},
    std::pair{"product", &HostInventory::product},
    std::pair{"kernel", &HostInventory::kernel},
    std::pair{"driver", &HostInventory::driver},
    std::pair{"virtualization", &HostInventory::virtualization},
    std::pair{"nvml_problem", &HostInventory::nvml_problem},
};

inline constexpr std::array<CountField<HostInventory>, 5> host_count_fields{{
    {"pci_devices", &HostInventory::pci_devices},
    {"nvswitches", &HostInventory::nvswitches},
    {"numa_nodes", &HostInventory::numa_nodes},
    {"memlock_bytes", &HostInventory::memlock_bytes, "byte"},
    {"shm_bytes", &HostInventory::shm_bytes, "byte"},
}};

}  // namespace gpuaccept
