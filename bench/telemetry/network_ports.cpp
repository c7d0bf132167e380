#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>

#include "bench/telemetry/host_paths.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/utf8.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::telemetry {
namespace {

constexpr std::array error_counter_files{
    // InfiniBand's own
    "counters/link_downed", "counters/link_error_recovery", "counters/symbol_error", "counters/port_rcv_errors",
    "counters/port_rcv_remote_physical_errors", "counters/local_link_integrity_errors",
    "counters/excessive_buffer_overrun_errors", "counters/port_xmit_discards",
    // those of mlx5, which also count for RoCE
    "hw_counters/local_ack_timeout_err", "hw_counters/packet_seq_err", "hw_counters/out_of_sequence",
    "hw_counters/rnr_nak_retry_err", "hw_counters/rx_icrc_encapsulated",
    // EFA's
    "hw_counters/rx_drops", "hw_counters/retrans_timeout_events", "hw_counters/unresponsive_remote_events",
    "hw_counters/impaired_remote_conn_events", "hw_counters/rdma_read_wr_err", "hw_counters/rdma_write_wr_err",
    // an interface's
    "statistics/rx_crc_errors", "carrier_down_count"};

/// An RDMA port is named like "mlx5_0:1", and an interface like "eth0".
std::string port_folder(const std::string& name) {
  const std::size_t colon = name.rfind(':');
  if (colon == std::string::npos) return "sys/class/net/" + name;
  return fmt::format("sys/class/infiniband/{}/ports/{}", name.substr(0, colon), name.substr(colon + 1));
}

/// Virtual adapters give -1, and one that is down gives an error.
float rate_in(const HostFiles& files, const std::string& file) {
  const float rate = std::strtof(files.line(file).c_str(), nullptr);
  return rate > 0 ? rate : not_read;
}

std::string pci_address_of(const HostFiles& files, const std::string& folder) {
  const std::vector<std::string> chain = files.pci_chain(folder + "/device");
  return chain.empty() ? "" : chain.back();
}

std::string product_data(const HostFiles& files, const std::string& pci_address) {
  return files.bytes("sys/bus/pci/devices/" + pci_address + "/vpd", 4096);
}

/// An HGX board of Blackwells manages its NVSwitches through the slow InfiniBand functions of one more adapter.
/// Fabric Manager's guide gives this mark, which some of those functions have.
bool manages_nvswitches(const HostFiles& files, const NetworkPort& port) {
  if (port.link_layer != "InfiniBand" || port.rate_gbps > 100 || port.pci_address.empty()) return false;
  const std::string slot = port.pci_address.substr(0, port.pci_address.size() - 1);
  return std::ranges::any_of(std::string_view("0123"), [&](char function) {
    return product_data(files, slot + function).find("SMDL=SW_MNG") != std::string::npos;
  });
}

/// The port of a RoCE bond shows one member's rate, and the bond's interface shows the sum.
float rate_of_bond(const HostFiles& files, const std::string& adapter_folder) {
  for (const std::string& member : files.entries(adapter_folder + "/device/net")) {
    const std::string bond = files.link_target(port_folder(member) + "/master");
    if (!bond.empty()) return rate_in(files, port_folder(bond) + "/speed") / 1000;
  }
  return not_read;
}

void add_rdma_ports(const HostFiles& files, const std::string& adapter, std::vector<NetworkPort>& ports) {
  const std::string folder = "sys/class/infiniband/" + adapter;
  // Ordinary Ethernet chips register iWARP devices unasked, and NCCL cannot use those.
  if (files.line(folder + "/node_type").ends_with("RNIC")) return;
  for (const std::string& number : files.entries(folder + "/ports")) {
    const std::string name = fmt::format("{}:{}", adapter, number);
    NetworkPort port{.name = name,
                     .rdma = true,
                     .active = files.line(port_folder(name) + "/state").ends_with(": ACTIVE"),  // "4: ACTIVE"
                     .rate_gbps = rate_in(files, port_folder(name) + "/rate"),                  // "400 Gb/sec (4X NDR)"
                     .link_layer = files.line(port_folder(name) + "/link_layer"),
                     .pci_address = pci_address_of(files, folder),
                     .board = files.line(folder + "/board_id"),
                     .firmware = files.line(folder + "/fw_ver"),
                     .guid = files.line(folder + "/node_guid")};
    if (adapter.find("bond") != std::string::npos)
      port.rate_gbps = std::fmax(port.rate_gbps, rate_of_bond(files, folder));
    ports.push_back(std::move(port));
  }
}

std::vector<NetworkPort> all_rdma_ports(const HostFiles& files) {
  std::vector<NetworkPort> ports;
  for (const std::string& adapter : files.entries("sys/class/infiniband")) add_rdma_ports(files, adapter, ports);
  return ports;
}

/// The active ports that NCCL would choose among.
std::vector<NetworkPort> candidates_for(Route route, std::vector<NetworkPort> ports) {
  std::erase_if(ports, [](const NetworkPort& port) { return !port.active; });
  // Without any RDMA port, a fast route is a plugin's that runs over plain interfaces.
  const bool plugin =
      (route == Route::staged || route == Route::direct) && std::ranges::none_of(ports, &NetworkPort::rdma);
  std::erase_if(ports, [&](const NetworkPort& port) { return port.rdma == (plugin || route == Route::sockets); });
  return ports;
}

float total_gbps(const std::vector<NetworkPort>& ports) {
  float total = 0;
  for (const NetworkPort& port : ports) total += port.rate_gbps > 0 ? port.rate_gbps : 0;
  return total;
}

std::string joined_names(const std::vector<NetworkPort>& ports) {
  return joined(transformed(ports, &NetworkPort::name), "+");
}

Adapter nearest_adapter(const HostFiles& files, std::vector<NetworkPort> ports, const std::string& gpu) {
  if (ports.empty()) return {};
  const bool only_one = ports.size() == 1;
  const auto nearness_of = [&](const NetworkPort& port) { return nearness(files, gpu, port.pci_address); };
  const auto nearest = std::ranges::max(transformed(ports, nearness_of));
  std::erase_if(ports, [&](const NetworkPort& port) { return nearness_of(port) != nearest; });
  const float fastest =
      std::ranges::max(transformed(ports, [](const NetworkPort& port) { return total_gbps({port}); }));
  // On a flat tree every port is as near as the next, and a guess would send someone to a sound cable.
  if (nearest.first != Distance::same_pcie_switch && !only_one)
    return {.rate_gbps = fastest, .distance = nearest.first};
  const auto sharers = std::ranges::count_if(gpus_on_bus(files), [&](const std::string& other) {
    return nearness(files, other, ports.front().pci_address) == nearest;
  });
  const float share = total_gbps(ports) / static_cast<float>(std::max<std::ptrdiff_t>(sharers, 1));
  return {.port = joined_names(ports), .rate_gbps = std::max(fastest, share), .distance = nearest.first};
}

}  // namespace

std::vector<NetworkPort> network_ports(const HostFiles& files) {
  std::vector<NetworkPort> ports = all_rdma_ports(files);
  std::erase_if(ports, [&](const NetworkPort& port) { return manages_nvswitches(files, port); });
  for (const std::string& interface : files.entries("sys/class/net")) {
    const std::string folder = "sys/class/net/" + interface;
    // A bridge or a container's veth claims a speed that no wire has.
    if (!files.exists(folder + "/device") && !files.exists(folder + "/bonding")) continue;
    const bool slingshot = files.exists(folder + "/device/cxi");
    ports.push_back({.name = interface,
                     .rdma = slingshot,
                     .active = files.line(folder + "/operstate") == "up",
                     .rate_gbps = rate_in(files, folder + "/speed") / 1000,  // Mbit/s
                     .link_layer = slingshot ? "Slingshot" : "",
                     .pci_address = pci_address_of(files, folder)});
  }
  return ports;
}

int active_management_ports(const HostFiles& files) {
  const auto counts = [&](const NetworkPort& port) { return port.active && manages_nvswitches(files, port); };
  return static_cast<int>(std::ranges::count_if(all_rdma_ports(files), counts));
}

std::string adapter_serial(const HostFiles& files, const NetworkPort& port) {
  // The data has a title, and then a list of keywords. Each of the two starts with a tag and a 16-bit length.
  const std::string data = product_data(files, port.pci_address);
  const auto byte = [&](std::size_t at) {
    return at < data.size() ? std::size_t{static_cast<unsigned char>(data[at])} : 0;
  };
  constexpr std::size_t header = 3;
  const std::size_t list = header + byte(1) + (byte(2) << 8U);
  if (byte(0) != 0x82 || byte(list) != 0x90) return "";
  for (std::size_t at = list + header; at + header <= data.size(); at += header + byte(at + 2)) {
    if (data.compare(at, 2, "SN") == 0) return trimmed(terminal_safe(data.substr(at + header, byte(at + 2))));
  }
  return "";
}

std::map<std::string, std::int64_t> read_sent_bytes(const HostFiles& files, const std::vector<NetworkPort>& ports) {
  // InfiniBand counts in words of 4 bytes. Then come EFA's counter, and an interface's.
  constexpr std::array<std::pair<const char*, std::int64_t>, 3> counters{
      {{"/counters/port_xmit_data", 4}, {"/hw_counters/tx_bytes", 1}, {"/statistics/tx_bytes", 1}}};
  std::map<std::string, std::int64_t> sent;
  for (const NetworkPort& port : ports) {
    for (const auto& [file, unit_bytes] : counters) {
      const OptionalCount count = files.number(port_folder(port.name) + file);
      if (count && *count <= INT64_MAX / unit_bytes) sent.try_emplace(port.name, *count * unit_bytes);
    }
  }
  return sent;
}

std::vector<PortCounter> read_port_counters(const HostFiles& files, const std::vector<NetworkPort>& ports) {
  std::vector<PortCounter> counters;
  for (const NetworkPort& port : ports) {
    for (const std::filesystem::path file : error_counter_files) {
      if (const OptionalCount count = files.number(port_folder(port.name) / file))
        counters.push_back({.port = port.name, .name = file.filename().string(), .before = *count});
    }
  }
  for (const auto& [port, bytes] : read_sent_bytes(files, ports))
    counters.push_back({.port = port, .name = std::string(sent_bytes_counter), .before = bytes});
  return counters;
}

Adapter PortWatch::adapter_of(const std::string& gpu_address, std::int64_t sent_bytes,
                              const Connections& connections) const {
  const std::string gpu = lower_case(gpu_address);
  const std::vector<NetworkPort> candidates = candidates_for(connections.route, ports_);
  std::vector<NetworkPort> used;
  std::int64_t counted_bytes = 0;
  for (const auto& [name, now] : read_sent_bytes(files_, candidates)) {
    // Well above a host's background traffic, and well under one port's share of eight.
    const std::int64_t rise = before_.contains(name) ? now - before_.at(name) : 0;
    if (rise < sent_bytes / 20 || rise <= 0) continue;
    used.push_back(*std::ranges::find(candidates, name, &NetworkPort::name));
    counted_bytes += rise;
  }
  // A bond and its members count the same bytes, and only the members have a place on the bus.
  const auto is_bond = [](const NetworkPort& port) { return port.pci_address.empty(); };
  if (!std::ranges::all_of(used, is_bond)) std::erase_if(used, is_bond);
  Adapter adapter =
      used.empty() || counted_bytes < sent_bytes / 2
          ? nearest_adapter(files_, candidates, gpu)
          : Adapter{joined_names(used), total_gbps(used), true, nearness(files_, gpu, used.front().pci_address).first};
  adapter.route = connections.route;
  adapter.devices = connections.devices;
  adapter.known_devices = connections.known_devices;
  return adapter;
}

}  // namespace gpuaccept::telemetry
