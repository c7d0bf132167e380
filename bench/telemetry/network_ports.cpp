#include "bench/telemetry/network_ports.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>

namespace gpuaccept::telemetry {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

std::string first_line_of(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

/// The number that starts a file. Virtual adapters give -1, and one that is down gives an error.
float rate_in(const fs::path& file) {
  const std::string text = first_line_of(file);
  float rate = 0;
  std::from_chars(text.data(), text.data() + text.size(), rate);
  return rate > 0 ? rate : not_read;
}

}  // namespace

std::vector<NetworkPort> network_ports(const fs::path& root) {
  std::vector<NetworkPort> ports;
  for (const fs::path& adapter : entries_of(root / "sys/class/infiniband")) {
    for (const fs::path& port : entries_of(adapter / "ports")) {
      ports.push_back({.name = adapter.filename().string() + ":" + port.filename().string(),
                       .rdma = true,
                       .active = first_line_of(port / "state").ends_with(": ACTIVE"),  // "4: ACTIVE"
                       .rate_gbps = rate_in(port / "rate")});                          // "400 Gb/sec (4X NDR)"
    }
  }
  for (const fs::path& interface : entries_of(root / "sys/class/net")) {
    // A bridge or a container's veth claims a speed that no wire has.
    std::error_code error;
    if (!fs::exists(interface / "device", error) && !fs::exists(interface / "bonding", error)) continue;
    ports.push_back({.name = interface.filename().string(),
                     .active = first_line_of(interface / "operstate") == "up",
                     .rate_gbps = rate_in(interface / "speed") / 1000});  // Mbit/s
  }
  return ports;
}

}  // namespace gpuaccept::telemetry
