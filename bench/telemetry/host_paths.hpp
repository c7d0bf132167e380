#pragma once

#include "bench/telemetry/gpu_driver.hpp"
#include "bench/telemetry/host_files.hpp"
#include "bench/telemetry/nccl_connections.hpp"
#include "reporting/results/fabric.hpp"
#include "reporting/results/gpu_path.hpp"

// How a host's GPUs and network ports are wired, by sysfs. hwloc draws the same tree, but it knows only a link's
// present speed, which an idle GPU lowers.
namespace gpuaccept::telemetry {

/// The RDMA ports and the physical network interfaces. RDMA devices that can carry no GPU's data are left out.
std::vector<NetworkPort> network_ports(const HostFiles& files);

/// How many active ports that list leaves out because they manage NVSwitches. Only root can tell them from others.
int active_management_ports(const HostFiles& files);

/// From the adapter's vital product data, which is slow to read. Empty for any user but root.
std::string adapter_serial(const HostFiles& files, const NetworkPort& port);

/// Each port's error counters and the bytes that it has sent, as `before`, and with no host.
std::vector<PortCounter> read_port_counters(const HostFiles& files, const std::vector<NetworkPort>& ports);

/// Of the ports that tell it, by name.
std::map<std::string, std::int64_t> read_sent_bytes(const HostFiles& files, const std::vector<NetworkPort>& ports);

/// Finds the ports that carry one GPU's traffic. The host's other ranks must be idle from its making to its last call.
class PortWatch {
 public:
  PortWatch(const HostFiles& files, const std::vector<NetworkPort>& ports)
      : files_(files), ports_(ports), before_(read_sent_bytes(files, ports)) {}

  /// Those whose counters account for the bytes that the GPU has sent since; or else the nearest that suit the route.
  Adapter adapter_of(const std::string& gpu_address, std::int64_t sent_bytes, const Connections& connections) const;

 private:
  const HostFiles& files_;
  const std::vector<NetworkPort>& ports_;
  std::map<std::string, std::int64_t> before_;
};

/// "16.0 GT/s PCIe" is generation 4.
OptionalCount pcie_generation_of(const std::string& speed);

/// "PCIe 5 x8 of PCIe 5 x16 at 0000:16:00.0", for a link above the GPU's own that trained low. Empty without one.
std::string degraded_bridge(const HostFiles& files, const std::string& gpu_address);

GpuPath trace_path(const HostFiles& files, const GpuListing& listing, const std::string& gpu_address);

/// How many bridges two devices have in common, and what that means.
std::pair<Distance, std::ptrdiff_t> nearness(const HostFiles& files, const std::string& one_address,
                                             const std::string& other_address);

/// The addresses of the NVIDIA GPUs on the bus.
std::vector<std::string> gpus_on_bus(const HostFiles& files);

}  // namespace gpuaccept::telemetry
