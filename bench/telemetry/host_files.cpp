#include "bench/telemetry/host_files.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>

#include <boost/algorithm/string/trim.hpp>
#include <fmt/format.h>

#include "reporting/text/utf8.hpp"

namespace gpuaccept {

bool HostFiles::live() const {
  std::error_code error;
  return std::filesystem::equivalent(root_, "/", error);
}

bool HostFiles::exists(const std::string& name) const {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(path(name), error));
}

std::string HostFiles::text(const std::string& name) const {
  constexpr std::size_t most_bytes = std::size_t{1} << 20U;
  if (std::error_code error; !std::filesystem::is_regular_file(path(name), error)) return "";
  std::ifstream file(path(name), std::ios::binary);
  std::string bytes;
  for (std::array<char, 4096> block{}; file && bytes.size() < most_bytes;) {
    bytes.append(block.data(), file.read(block.data(), block.size()).gcount());
  }
  std::string decoded = decode_text(bytes);
  std::erase(decoded, '\r');
  return decoded;
}

std::string HostFiles::line(const std::string& name) const {
  const std::string all = trimmed(text(name));
  return trimmed(all.substr(0, all.find('\n')));
}

OptionalCount HostFiles::number(const std::string& name) const {
  const std::string digits = line(name);
  const bool hexadecimal = digits.starts_with("0x") || digits.starts_with("0X");
  std::int64_t value = -1;
  std::from_chars(digits.data() + (hexadecimal ? 2 : 0), digits.data() + digits.size(), value, hexadecimal ? 16 : 10);
  return value < 0 ? std::nullopt : OptionalCount(value);
}

std::vector<std::string> HostFiles::entries(const std::string& folder) const {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path(folder), error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

std::string HostFiles::link_target(const std::string& name) const {
  std::error_code error;
  return std::filesystem::read_symlink(path(name), error).filename().string();
}

PciDevice HostFiles::pci_device(const std::string& address) const {
  PciDevice device{.address = address};
  const auto id = [&](const char* name) { return static_cast<unsigned>(number(device.folder() + name).value_or(0)); };
  device.vendor = id("/vendor");
  device.device = id("/device");
  device.kind = id("/class") >> 8U;
  device.driver = link_target(device.folder() + "/driver");
  for (const std::string& setting : split(text(device.folder() + "/uevent"), '\n')) {
    if (device.driver.empty() && setting.starts_with("DRIVER=")) device.driver = setting.substr(setting.find('=') + 1);
  }
  return device;
}

std::vector<PciDevice> HostFiles::pci_devices() const {
  std::vector<PciDevice> devices;
  for (const std::string& address : entries("sys/bus/pci/devices")) devices.push_back(pci_device(address));
  return devices;
}

std::vector<NetworkPort> HostFiles::network_ports() const {
  // Virtual adapters give -1, and one that is down gives an error.
  const auto rate_in = [&](const std::string& file) {
    const float rate = std::strtof(line(file).c_str(), nullptr);
    return rate > 0 ? rate : not_read;
  };
  std::vector<NetworkPort> ports;
  for (const std::string& adapter : entries("sys/class/infiniband")) {
    const std::string folder = "sys/class/infiniband/" + adapter + "/ports/";
    for (const std::string& port : entries(folder)) {
      ports.push_back({.name = fmt::format("{}:{}", adapter, port),
                       .rdma = true,
                       .active = line(folder + port + "/state").ends_with(": ACTIVE"),  // "4: ACTIVE"
                       .rate_gbps = rate_in(folder + port + "/rate")});                 // "400 Gb/sec (4X NDR)"
    }
  }
  for (const std::string& interface : entries("sys/class/net")) {
    const std::string folder = "sys/class/net/" + interface;
    // A bridge or a container's veth claims a speed that no wire has.
    if (!exists(folder + "/device") && !exists(folder + "/bonding")) continue;
    ports.push_back({.name = interface,
                     .active = line(folder + "/operstate") == "up",
                     .rate_gbps = rate_in(folder + "/speed") / 1000});  // Mbit/s
  }
  return ports;
}

}  // namespace gpuaccept
