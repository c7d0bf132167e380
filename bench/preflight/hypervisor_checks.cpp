#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "bench/preflight/passthrough.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::preflight {
namespace {

bool mentions(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

std::string without_comments(const std::string& text) {
  std::string kept;
  for (const std::string& line : split(text, '\n')) kept += line.substr(0, line.find('#')) + '\n';
  return kept;
}

std::string iommu_advice(const HostFiles& files) {
  const std::string parameters = " " + files.line("proc/cmdline") + " ";
  for (const char* off : {"intel_iommu=off", "amd_iommu=off", "iommu=off"}) {
    if (mentions(parameters, fmt::format(" {} ", off)))
      return fmt::format("Take {} off the kernel's command line, and reboot.", off);
  }
  const std::string cpus = files.text("proc/cpuinfo");
  if (mentions(cpus, "AuthenticAMD"))
    return "Turn on the IOMMU (AMD-Vi) in the firmware, and reboot. AMD needs no kernel parameter.";
  if (mentions(parameters, " intel_iommu=on"))
    return "The kernel's parameter is set, so turn on VT-d in the firmware, and reboot.";
  return fmt::format(
      "Turn on {} in the firmware, and reboot. On Intel, newer kernels then use it by themselves, and older ones "
      "need intel_iommu=on on their command line.",
      mentions(cpus, "GenuineIntel") ? "VT-d" : "the IOMMU (VT-d, AMD-Vi or SMMU)");
}

SetupFinding check_groups(const HostFiles& files, const std::vector<std::string>& groups,
                          const std::vector<PciDevice>& gpus) {
  if (groups.empty() || gpus.empty())
    return finding("iommu_groups", Status::not_measured, "there is no GPU in an IOMMU group");
  std::vector<std::string> shared, tied;
  std::map<std::string, std::vector<std::string>> group_of;
  for (const std::string& group : groups) {
    const std::vector<std::string> members = files.entries("sys/kernel/iommu_groups/" + group + "/devices");
    for (const std::string& member : members) group_of[member] = members;
  }
  const auto slot = [](const std::string& address) { return address.substr(0, address.rfind('.')); };
  for (const PciDevice& gpu : gpus) {
    if (!group_of.contains(gpu.address)) shared.push_back(gpu.address + " is in no group");
    for (const std::string& member : group_of[gpu.address]) {
      const PciDevice other = files.pci_device(member);
      if (slot(member) == slot(gpu.address) || other.is_bridge()) continue;
      if (!other.from_nvidia()) {
        shared.push_back(fmt::format("{} shares its group with {} ({:04x}:{:04x})", gpu.address, member, other.vendor,
                                     other.device));
      } else if (other.is_nvidia_gpu() && member > gpu.address) {
        tied.push_back(fmt::format("{} and {} are in one group", gpu.address, member));
      }
    }
  }
  if (!shared.empty()) {
    return finding("iommu_groups", Status::fail, joined(shared, "; "),
                   "A group goes to one guest whole. Turn on ACS in the firmware, or move the card to another slot.");
  }
  if (tied.empty()) return finding("iommu_groups", Status::pass, "no GPU shares its group with an unrelated device");
  return finding("iommu_groups", Status::warn, joined(tied, "; "),
                 "Give these GPUs to the same guest, or turn on ACS in the firmware to part them.");
}

SetupFinding check_vfio_module(const HostFiles& files) {
  if (files.exists("sys/bus/pci/drivers/vfio-pci") || files.exists("sys/module/vfio_pci") ||
      mentions("\n" + files.text("proc/modules"), "\nvfio_pci ")) {
    return finding("vfio_module", Status::pass, "vfio-pci is loaded");
  }
  const std::string modules = "lib/modules/" + files.line("proc/sys/kernel/osrelease");
  const std::vector<std::string> names = files.entries(modules + "/kernel/drivers/vfio/pci");
  if (mentions(files.text(modules + "/modules.builtin"), "/vfio-pci.ko") ||
      std::ranges::any_of(names, [](const std::string& name) { return name.starts_with("vfio-pci.ko"); })) {
    return finding("vfio_module", Status::warn, "vfio-pci is installed, and not loaded",
                   "Run 'modprobe vfio-pci', and list it in /etc/modules-load.d.");
  }
  return finding("vfio_module", Status::fail, "vfio-pci is neither loaded nor installed",
                 "Install the running kernel's full set of modules, and run 'modprobe vfio-pci'.");
}

SetupFinding check_binding(const std::vector<PciDevice>& gpus) {
  if (gpus.empty()) {
    return finding("vfio_binding", Status::fail, "there is no NVIDIA GPU on the PCI bus",
                   "See 'lspci -d 10de:', and the BMC's inventory.");
  }
  Status status = Status::pass;
  std::vector<std::string> odd;
  for (const PciDevice& gpu : gpus) {
    if (gpu.driver.ends_with("vfio-pci") || gpu.driver.ends_with("vfio_pci"))
      continue;  // Grace has a variant of its own
    status = gpu.driver.empty() && status != Status::fail ? Status::warn : Status::fail;
    odd.push_back(fmt::format("{} is bound to {}", gpu.address, gpu.driver.empty() ? "no driver" : gpu.driver));
  }
  return finding(
      "vfio_binding", status,
      odd.empty() ? fmt::format("{} of {} GPUs are bound to vfio-pci", gpus.size(), gpus.size()) : joined(odd, "; "),
      "Run 'driverctl set-override ADDRESS vfio-pci' for each, and keep nouveau and nvidia off this host.");
}

SetupFinding check_udev_rule(const HostFiles& files) {
  for (const std::string folder : {"etc/udev/rules.d/", "usr/lib/udev/rules.d/", "lib/udev/rules.d/"}) {
    for (const std::string& name : files.entries(folder)) {
      if (!name.ends_with(".rules")) continue;
      for (const std::string& rule : split(without_comments(files.text(folder + name)), '\n')) {
        if (mentions(plain_name(rule), "subsystemvfio"))
          return finding("vfio_udev", Status::pass, fmt::format("in /{}{}", folder, name));
      }
    }
  }
  return finding(
      "vfio_udev", Status::warn, "no udev rule gives access to /dev/vfio",
      R"(Unless libvirt sets the owner itself, put SUBSYSTEM=="vfio", GROUP="kvm", MODE="0660" in /etc/udev/rules.d/99-vfio.rules.)");
}

/// The value of ":filter:" in pci.conf, which may be a list on the lines that follow.
std::string pci_filter(const std::string& configuration) {
  std::string filter;
  bool inside = false;
  for (const std::string& line : split(without_comments(configuration), '\n')) {
    if (line.starts_with(':')) inside = line.starts_with(":filter:");
    if (inside) filter += " " + line.substr(line.starts_with(':') ? std::string_view(":filter:").size() : 0);
  }
  return trimmed(filter);
}

SetupFinding check_opennebula(const HostFiles& files) {
  if (!files.exists("var/lib/one") && !files.exists("var/tmp/one") && !files.exists("etc/one")) {
    return finding("opennebula_filter", Status::not_applicable, "OpenNebula is not installed");
  }
  const std::string probe = "etc/im/kvm-probes.d/pci.conf";
  const std::string path =
      (files.exists("var/lib/one/remotes/" + probe) ? "var/lib/one/remotes/" : "var/tmp/one/") + probe;
  const std::string filter = pci_filter(files.text(path));
  std::string spaced = " " + filter;
  std::ranges::replace_if(
      spaced, [](char letter) { return letter == '\'' || letter == '"' || letter == '[' || letter == ','; }, ' ');
  const bool passes = mentions(spaced, " 10de:") || mentions(spaced, " 10DE:") || mentions(spaced, " *:");
  return finding(
      "opennebula_filter", passes ? Status::pass : Status::warn,
      filter.empty() ? "the PCI probe has no filter" : fmt::format("the PCI probe's filter is {:.80}", filter),
      "On the front end, set :filter: '10de:*' in /var/lib/one/remotes/" + probe + ", and run 'onehost sync --force'.");
}

}  // namespace

Findings check_hypervisor(const HostFiles& files) {
  std::vector<PciDevice> gpus = files.pci_devices();
  std::erase_if(gpus, [](const PciDevice& device) { return !device.is_nvidia_gpu(); });
  const std::vector<std::string> groups = files.entries("sys/kernel/iommu_groups");
  return {finding("iommu", groups.empty() ? Status::fail : Status::pass, fmt::format("{} IOMMU groups", groups.size()),
                  iommu_advice(files)),
          check_groups(files, groups, gpus),
          check_vfio_module(files),
          check_binding(gpus),
          check_udev_rule(files),
          check_opennebula(files)};
}

}  // namespace gpuaccept::preflight
