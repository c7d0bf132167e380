#include "bench/preflight/host_files.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>

#include <boost/algorithm/string/trim.hpp>

#include "reporting/text/utf8.hpp"

namespace gpuaccept::preflight {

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
  for (const std::string& setting : lines_of(text(device.folder() + "/uevent"))) {
    if (device.driver.empty() && setting.starts_with("DRIVER=")) device.driver = setting.substr(setting.find('=') + 1);
  }
  return device;
}

std::vector<PciDevice> HostFiles::pci_devices() const {
  std::vector<PciDevice> devices;
  for (const std::string& address : entries("sys/bus/pci/devices")) devices.push_back(pci_device(address));
  return devices;
}

std::string trimmed(std::string_view text) { return boost::trim_copy(std::string(text)); }

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(trimmed(line));
  return lines;
}

}  // namespace gpuaccept::preflight
