#pragma once

#include <string>
#include <vector>

namespace gpuaccept::preflight {

/// What a libvirt domain or an OpenNebula template says of a guest.
struct GuestDefinition {
  bool libvirt = false;
  bool uefi = false;
  std::string machine;                 ///< empty where it is left to the default
  std::string cpu_mode;                ///< likewise
  std::vector<std::string> addresses;  ///< of the host's PCI devices that it names: "0000:18:00.0"
  bool any_nvidia_device = false;      ///< it asks for one by vendor, and leaves the choice to the scheduler
  bool cpus_pinned = false;
  bool memory_pinned = false;
  std::vector<std::string> cpu_sets;  ///< the host's CPUs, where it names them: "0-7,^3"
};

inline constexpr std::size_t most_definition_bytes = std::size_t{1} << 20U;

/// Tells the kind from the content. Throws InputError.
GuestDefinition parse_guest_definition(const std::string& bytes, const std::string& file);

}  // namespace gpuaccept::preflight
