#include <algorithm>

#include <fmt/format.h>

#include "bench/preflight/passthrough.hpp"
#include "bench/runtime/placement.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::preflight {
namespace {

SetupFinding check_device(const GuestDefinition& guest, const HostFiles& files) {
  const std::string advice =
      guest.libvirt ? "Add a <hostdev mode='subsystem' type='pci'> with each GPU's address from 'lspci -D -d 10de:'."
                    : R"(Add PCI = [ VENDOR = "10de", CLASS = "0302" ], or the GPU's SHORT_ADDRESS.)";
  if (guest.any_nvidia_device) return finding("vm_pci_device", Status::pass, "it asks for an NVIDIA device");
  if (guest.addresses.empty()) return finding("vm_pci_device", Status::fail, "it is given no GPU", advice);
  const std::string all = joined(guest.addresses, ", ");
  if (files.entries("sys/bus/pci/devices").empty()) {
    return finding("vm_pci_device", Status::not_measured,
                   "it is given " + all + ", and this host's PCI bus cannot be read");
  }
  bool has_gpu = false;
  for (const std::string& address : guest.addresses) {
    const PciDevice device = files.pci_device(address);
    if (device.vendor == 0) return finding("vm_pci_device", Status::fail, "this host has no " + address, advice);
    has_gpu = has_gpu || device.is_nvidia_gpu();
  }
  return finding("vm_pci_device", has_gpu ? Status::pass : Status::fail,
                 "it is given " + all + (has_gpu ? "" : ", and no GPU"), advice);
}

SetupFinding check_pinning(const GuestDefinition& guest, const HostFiles& files) {
  const std::string advice =
      guest.libvirt ? "Pin the vCPUs with <cputune><vcpupin>, and the memory with <numatune>, to the GPU's NUMA node."
                    : R"(Add TOPOLOGY = [ PIN_POLICY = "CORE" ].)";
  if (!guest.cpus_pinned || !guest.memory_pinned) {
    return finding("vm_numa", Status::warn, guest.cpus_pinned ? "its memory is not pinned" : "its vCPUs are not pinned",
                   advice);
  }
  runtime::CpuSet pinned;
  for (const std::string& list : guest.cpu_sets) pinned.merge(runtime::parse_cpu_list(list));
  for (const std::string& address : guest.addresses) {
    const PciDevice device = files.pci_device(address);
    const std::string near = files.line(device.folder() + "/local_cpulist");
    const auto is_pinned = [&](int cpu) { return pinned.contains(cpu); };
    if (!device.is_nvidia_gpu() || near.empty() || pinned.empty() ||
        std::ranges::any_of(runtime::parse_cpu_list(near), is_pinned))
      continue;
    return finding("vm_numa", Status::warn, fmt::format("no vCPU is on CPUs {}, which are near {}", near, address),
                   advice);
  }
  return finding("vm_numa", Status::pass, "its vCPUs and memory are pinned");
}

}  // namespace

Findings check_guest_definition(const GuestDefinition& guest, const HostFiles& files) {
  const auto stated = [](const std::string& value) {
    return value.empty() ? "left to the default" : fmt::format("{:.60}", value);
  };
  const auto fix = [&](const char* in_libvirt, const char* in_opennebula) {
    return fmt::format("Set {}.", guest.libvirt ? in_libvirt : in_opennebula);
  };
  const std::string machine = plain_name(guest.machine);
  // Arm's one machine type, "virt", has PCIe as q35 does.
  const bool has_pcie = machine.find("q35") != std::string::npos || machine.starts_with("virt");
  return {finding("vm_firmware", guest.uefi ? Status::pass : Status::fail,
                  guest.uefi ? "UEFI" : "BIOS, which cannot map a large GPU's memory",
                  fix("<os firmware='efi'>", R"(OS = [ FIRMWARE = "UEFI" ])")),
          finding("vm_machine", has_pcie ? Status::pass : Status::fail, "the machine type is " + stated(guest.machine),
                  fix("<type machine='q35'>, which has PCIe", R"(OS = [ MACHINE = "q35" ], which has PCIe)")),
          finding("vm_cpu", plain_name(guest.cpu_mode) == "hostpassthrough" ? Status::pass : Status::warn,
                  "the CPU is " + stated(guest.cpu_mode),
                  fix("<cpu mode='host-passthrough'/>", R"(CPU_MODEL = [ MODEL = "host-passthrough" ])")),
          check_device(guest, files), check_pinning(guest, files)};
}

}  // namespace gpuaccept::preflight
