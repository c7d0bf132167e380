#include <algorithm>
#include <fstream>

#include "bench/fabric/fabric.hpp"
#include "bench/telemetry/host_files.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::fabric {
namespace {

/// InfiniBand's own, and then those of mlx5, which also count for RoCE.
constexpr std::array error_counter_files{"counters/link_downed",
                                         "counters/link_error_recovery",
                                         "counters/symbol_error",
                                         "counters/port_rcv_errors",
                                         "counters/port_rcv_remote_physical_errors",
                                         "counters/local_link_integrity_errors",
                                         "counters/excessive_buffer_overrun_errors",
                                         "counters/port_xmit_discards",
                                         "hw_counters/local_ack_timeout_err",
                                         "hw_counters/packet_seq_err",
                                         "hw_counters/out_of_sequence",
                                         "hw_counters/rnr_nak_retry_err"};

/// Of "mlx5_0:1".
std::filesystem::path adapter_folder(const std::filesystem::path& root, const std::string& port) {
  return root / "sys/class/infiniband" / port.substr(0, port.rfind(':'));
}

/// A PCI device's real path in sysfs has a folder for each bridge above it.
std::ptrdiff_t shared_folders(const std::filesystem::path& one, const std::filesystem::path& other) {
  std::error_code unknown;  // gives an empty path, which shares nothing
  const std::filesystem::path real_one = std::filesystem::canonical(one, unknown);
  const std::filesystem::path real_other = std::filesystem::canonical(other, unknown);
  return std::distance(real_one.begin(),
                       std::mismatch(real_one.begin(), real_one.end(), real_other.begin(), real_other.end()).first);
}

}  // namespace

Adapter nearest_adapter(const std::filesystem::path& root, const std::string& gpu_pci_address) {
  const std::string address = lower_case(gpu_pci_address);
  Adapter nearest;
  std::pair<std::ptrdiff_t, float> best{-1, 0};
  for (const NetworkPort& port : HostFiles(root).network_ports()) {
    if (!port.rdma || !port.active) continue;
    const std::pair merit{
        shared_folders(root / "sys/bus/pci/devices" / address, adapter_folder(root, port.name) / "device"),
        port.rate_gbps > 0 ? port.rate_gbps : 0};
    if (merit <= best) continue;
    best = merit;
    nearest = {port.name, merit.second};
  }
  return nearest;
}

std::vector<PortCounter> read_error_counters(const std::filesystem::path& root) {
  std::vector<PortCounter> counters;
  for (const NetworkPort& port : HostFiles(root).network_ports()) {
    if (!port.rdma) continue;
    const std::filesystem::path folder =
        adapter_folder(root, port.name) / "ports" / port.name.substr(port.name.rfind(':') + 1);
    for (const std::filesystem::path file : error_counter_files) {
      if (std::int64_t count = 0; std::ifstream(folder / file) >> count && count >= 0) {
        counters.push_back({.port = port.name, .name = file.filename().string(), .before = count});
      }
    }
  }
  return counters;
}

}  // namespace gpuaccept::fabric
