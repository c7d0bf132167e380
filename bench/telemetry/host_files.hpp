#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "reporting/results/inventory.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept {

struct PciDevice {
  std::string address;  ///< "0000:18:00.0"
  unsigned vendor = 0;
  unsigned device = 0;
  unsigned kind = 0;   ///< its class and subclass, as in 0x0302
  std::string driver;  ///< empty when none is bound

  bool from_nvidia() const { return vendor == 0x10de; }
  /// A card's audio and USB functions, and NVSwitches, are NVIDIA's too.
  bool is_nvidia_gpu() const { return from_nvidia() && (kind == 0x0300 || kind == 0x0302); }
  bool is_nvswitch() const { return from_nvidia() && kind == 0x0680; }
  bool is_bridge() const { return kind == 0x0600 || kind == 0x0604; }
  std::string folder() const { return "sys/bus/pci/devices/" + address; }
};

/// A host's proc, sys, dev, etc and var, under one root. Paths are relative to it. What cannot be read is empty.
class HostFiles {
 public:
  explicit HostFiles(std::filesystem::path root) : root_(std::move(root)) {}

  /// Whether the root is this machine's own, so that system calls and the driver describe the same host.
  bool live() const;
  std::filesystem::path path(const std::string& name) const { return root_ / name; }
  bool exists(const std::string& name) const;
  /// It stops once it has that many.
  std::string bytes(const std::string& name, std::size_t most_bytes) const;
  /// The first MiB, as UTF-8 with plain line ends.
  std::string text(const std::string& name) const;
  /// The first line, without the spaces around it.
  std::string line(const std::string& name) const;
  /// What follows `label` on the first line that starts with it.
  std::string after_label(const std::string& name, std::string_view label) const;
  /// Decimal, or hexadecimal after "0x". A negative number is sysfs's way to say that it does not know.
  OptionalCount number(const std::string& name) const;
  /// Sorted.
  std::vector<std::string> entries(const std::string& folder) const;
  /// The last part of where a link leads.
  std::string link_target(const std::string& name) const;

  PciDevice pci_device(const std::string& address) const;
  std::vector<PciDevice> pci_devices() const;

  /// The addresses of the bridges above a device, from the CPU down, and last its own. `device` is any link to it.
  std::vector<std::string> pci_chain(const std::string& device) const;
  /// Its name; "none" on bare metal; empty where the files do not tell.
  std::string hypervisor() const;

 private:
  std::filesystem::path root_;
};

}  // namespace gpuaccept
