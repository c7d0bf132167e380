// Writes a platform's sysfs as the kernel lays it out, and lets the program's readers loose on it.
#include <array>

#include <fmt/format.h>

#include "bench/preflight/inventory.hpp"
#include "bench/telemetry/host_paths.hpp"
#include "reporting/criteria/hardware.hpp"
#include "tests/bench/telemetry/test_host.hpp"
#include "tests/support/fleet/platform.hpp"
#include "tests/support/nccl_port_choice.hpp"

namespace gpuaccept::testing {
namespace {

namespace fs = std::filesystem;

struct TreePort {
  fs::path sent_file;
  std::int64_t bytes_per_count = 1;
  fs::path error_file;
  int owner = -1;  ///< the GPU that it is there for
  std::int64_t sent_bytes = 0;
};

class HostTree {
 public:
  HostTree(const Platform& platform, const HostFaults& faults) : platform_(platform), faults_(faults) {
    write("sys/class/dmi/id/sys_vendor", platform.maker);
    write("sys/class/dmi/id/product_name", platform.name);
    write("sys/class/dmi/id/bios_version", "1.6.7");
    write("proc/cpuinfo", platform.guest ? "flags\t\t: fpu hypervisor lahf_lm" : "flags\t\t: fpu lahf_lm");
    write("proc/sys/kernel/osrelease", "6.8.0-60-generic");
    write("proc/self/limits", "Max locked memory         unlimited            unlimited            bytes");
    for (int gpu = 0; gpu < platform.gpus; ++gpu) add_gpu(gpu);
    connect_nvlinks();
    for (int each = 0; each < platform.nvswitches; ++each) add_endpoint(-1, "0x10de", "0x068000", {3, 2});
    for (const PortBank& bank : platform.ports) {
      for (int index = 0; index < bank.count; ++index) add_port(bank, index * platform.gpus / bank.count);
    }
    for (int gpu = 0; gpu < platform.gpus; ++gpu) {
      if (std::ranges::count(ports_, gpu, &TreePort::owner) > 0) device_owners_.push_back(gpu);
    }
    if (device_owners_.empty()) device_owners_ = {0};  // a lone guest's, which carries nothing
    add_host();
  }

  HostReading read(std::int64_t pair_bytes) {
    const HostFiles files(host_.root());
    HostReading reading{preflight::describe_host(files, listing_), telemetry::network_ports(files)};
    reading.inventory.shm_bytes = std::int64_t{512} << 30;
    reading.counters = telemetry::read_port_counters(files, reading.ports);
    for (TreePort& port : ports_) {
      if (port.owner >= 0 && !faults_.on_sockets) count(port, pair_bytes);  // the sweeps use every port that NCCL has
    }
    for (int gpu = 0; gpu < platform_.gpus; ++gpu) {
      reading.paths.push_back(telemetry::trace_path(files, listing_, listing_.gpus[gpu].pci_address));
      const auto watch_pair = [&](const std::vector<int>& devices) {
        const telemetry::PortWatch watch(files, reading.ports);
        PairWay way = send(gpu, devices, pair_bytes);
        way.adapter = watch.adapter_of(listing_.gpus[gpu].pci_address, pair_bytes, connect(gpu, devices));
        return way;
      };
      const std::vector<int> nearest = nearest_devices(gpu);
      const std::vector<int> chosen =
          devices_of_lone_gpu(platform_.nccl_version, gpu, nearest, platform_.devices_to_fill);
      std::map<std::vector<int>, PairWay>& ways = reading.ways.emplace_back();
      ways[{}] = watch_pair(chosen);
      for (const int device : nearest)
        ways[{device}] = chosen == std::vector{device} ? ways.at({}) : watch_pair({device});
      reading.nccl_messages.push_back(
          fmt::format("Using network {}\n{}24 coll channels, 24 collnet channels, {} nvls channels, 32 p2p channels\n",
                      faults_.on_sockets ? "Socket" : platform_.network,
                      platform_.hosts > 1 ? channel_line(gpu, chosen.at(0), "send") : "", platform_.nvls_channels));
    }
    const std::vector<PortCounter> after = telemetry::read_port_counters(files, reading.ports);
    for (std::size_t at = 0; at < after.size(); ++at) reading.counters.at(at).after = after[at].before;
    return reading;
  }

 private:
  void write(const fs::path& file, const std::string& line) const {
    fs::remove(host_.root() / file);
    host_.append(file, line + "\n");
  }
  void link(const fs::path& name, const fs::path& target) const {
    fs::create_directories((host_.root() / name).parent_path());
    fs::create_directories(host_.root() / target);
    fs::create_directory_symlink(host_.root() / target, host_.root() / name);
  }

  /// As its maker tunes it. A guest sees no governor, no IOMMU and no memory controller.
  void add_host() {
    const bool has_grace = is_beside_grace(platform_.gpu);
    for (const int node : {0, 1}) {
      const fs::path folder = fmt::format("sys/devices/system/node/node{}", node);
      write(folder / "cpulist", fmt::format("{}-{}", 56 * node, 56 * node + 55));
      write(folder / "meminfo", fmt::format("Node {} MemTotal:       1056471788 kB", node));
    }
    write("proc/sys/kernel/numa_balancing", has_grace ? "0" : "1");
    if (platform_.guest) return;
    write("sys/devices/system/cpu/cpufreq/policy0/scaling_driver", has_grace ? "cppc_cpufreq" : "intel_pstate");
    write("sys/devices/system/cpu/cpufreq/policy0/scaling_governor", has_grace ? "performance" : "powersave");
    write("sys/kernel/iommu_groups/1/type", has_grace ? "DMA-FQ" : "identity");
    for (const GpuInventory& gpu : listing_.gpus)
      link("sys/bus/pci/devices/" + gpu.pci_address + "/iommu_group", "sys/kernel/iommu_groups/1");
    for (const char* drive : {"sys/class/nvme/nvme0", "sys/class/nvme/nvme1"}) {
      write(fs::path(drive) / "transport", "pcie");
      write(fs::path(drive) / "state", "live");
      write(fs::path(drive) / "device/current_link_width", "4");
    }
  }

  fs::path add_device(const fs::path& parent, const std::string& vendor, const char* kind, LinkSize most, int lanes,
                      int socket) {
    constexpr std::array speeds{"Unknown",       "2.5 GT/s PCIe",  "5.0 GT/s PCIe",
                                "8.0 GT/s PCIe", "16.0 GT/s PCIe", "32.0 GT/s PCIe"};
    const std::string address = fmt::format("0000:{:02x}:00.0", ++buses_);
    fs::path folder = parent / address;
    write(folder / "vendor", vendor);
    write(folder / "device", "0x2330");
    write(folder / "class", kind);
    write(folder / "numa_node", std::to_string(socket));
    write(folder / "max_link_speed", speeds.at(most.generation));
    write(folder / "current_link_speed", speeds.at(most.generation));
    write(folder / "max_link_width", std::to_string(most.lanes));
    write(folder / "current_link_width", std::to_string(lanes));
    link("sys/bus/pci/devices/" + address, folder);
    return folder;
  }

  fs::path add_bridge(const fs::path& parent, LinkSize most, int lanes, int socket) {
    return add_device(parent, platform_.bridge_vendor, "0x060400", most, lanes, socket);
  }

  /// Beside a GPU, or for -1 on a root port of its own.
  fs::path add_endpoint(int gpu, const char* vendor, const char* kind, LinkSize most, int lanes = 0) {
    if (lanes == 0) lanes = most.lanes;
    const int socket = std::max(gpu, 0) * 2 / std::max(platform_.gpus, 2);
    fs::path parent = "sys/devices/pci0000:00";
    if (platform_.tree == "switches" && gpu >= 0) {
      fs::path& upstream = switches_[gpu / platform_.gpus_per_switch];
      const int uplink_lanes = platform_.uplink.lanes / (gpu == faults_.gpu_with_half_uplink ? 2 : 1);
      if (upstream.empty())
        upstream =
            add_bridge(add_bridge(parent, platform_.uplink, uplink_lanes, socket), {5, 16}, uplink_lanes, socket);
      // The root port is the slower end, and the link has trained at its speed.
      fs::copy_file(host_.root() / upstream.parent_path() / "current_link_speed",
                    host_.root() / upstream / "current_link_speed", fs::copy_options::overwrite_existing);
      parent = upstream;
    }
    if (platform_.tree != "flat") parent = add_bridge(parent, most, lanes, socket);
    return add_device(parent, vendor, kind, most, lanes, socket);
  }

  void add_gpu(int gpu) {
    const auto [generation, full] = platform_.gpu_link;
    const int lanes = gpu == faults_.gpu_with_half_lanes ? full / 2 : full;
    const fs::path folder = add_endpoint(gpu, "0x10de", "0x030200", platform_.gpu_link, lanes);
    link(folder / "driver", "sys/bus/pci/drivers/nvidia");
    const int active = platform_.nvlinks_end == "down"        ? 0
                       : gpu == faults_.gpu_with_nvlinks_down ? platform_.nvlinks * 2 / 3
                                                              : platform_.nvlinks;
    listing_.gpus.push_back({.pci_address = folder.filename(),
                             .name = platform_.gpu,
                             .vbios = "96.00.99.00.01",
                             .ecc = "on",
                             .virtualization = platform_.guest ? "passthrough" : "none",
                             .other_processes = "none",
                             .in_job = 1,
                             .power_limit_w = faults_.power_cap_w > 0 ? faults_.power_cap_w : platform_.power_w,
                             .default_power_limit_w = platform_.power_w,
                             .remap_pending = 0,
                             .remap_failed = 0,
                             .mig = 0,
                             .pcie_width = lanes,
                             .pcie_system_width = full,
                             .pcie_generation = generation,
                             .pcie_system_generation = generation,
                             .nvlinks = platform_.nvlinks,
                             .nvlinks_active = active});
  }

  void connect_nvlinks() {
    for (const GpuInventory& gpu : listing_.gpus) {
      const auto active = static_cast<int>(gpu.nvlinks_active.value_or(0));
      if (active == 0) continue;
      std::vector<NvlinkBundle>& bundles = listing_.nvlinks[gpu.pci_address];
      if (platform_.nvlinks_end == "switch") bundles.push_back({"switch", active});
      for (const GpuInventory& peer : listing_.gpus) {
        if (platform_.nvlinks_end == "peers" && &peer != &gpu)
          bundles.push_back({peer.pci_address, active / (platform_.gpus - 1)});
      }
    }
  }

  TreePort add_interface(const std::string& name, const fs::path& device, int gbps, bool up) {
    const fs::path folder = device / "net" / name;
    link("sys/class/net/" + name, folder);
    link(folder / "device", device);
    write(folder / "operstate", up ? "up" : "down");
    write(folder / "speed", std::to_string(gbps > 0 && up ? gbps * 1000 : -1));
    return {folder / "statistics/tx_bytes", 1, folder / "statistics/rx_crc_errors"};
  }

  TreePort add_rdma_device(const PortBank& bank, const fs::path& device, bool up) {
    const std::map<std::string, std::string> prefixes{{"efa", "rdmap"}, {"iwarp", "irdma"}, {"bond", "mlx5_bond_"}};
    const std::string name =
        fmt::format("{}{}", prefixes.contains(bank.kind) ? prefixes.at(bank.kind) : "mlx5_", ports_.size());
    const fs::path folder = device / "infiniband" / name;
    const fs::path port = folder / "ports/1";
    const bool efa = bank.kind == "efa";
    link("sys/class/infiniband/" + name, folder);
    link(folder / "device", device);
    write(folder / "node_type", bank.kind == "iwarp" ? "4: RNIC" : efa ? "7: unspecified" : "1: CA");
    write(folder / "board_id", bank.board);
    write(folder / "fw_ver", faults_.firmware);
    write(folder / "node_guid", fmt::format("a088:c203:00e3:{:04x}", ports_.size()));
    write(port / "state", up ? "4: ACTIVE" : "1: DOWN");
    write(port / "rate", fmt::format("{} Gb/sec (4X NDR)", up ? bank.gbps : 10));
    write(port / "link_layer", bank.kind == "infiniband" ? "InfiniBand" : efa ? "Unknown" : "Ethernet");
    if (efa) return {port / "hw_counters/tx_bytes", 1, port / "hw_counters/unresponsive_remote_events"};
    // An RDMA device's traffic passes its interface by, and counts only here.
    const std::string interface = fmt::format("enp{}", ports_.size());
    write(add_interface(interface, device, bank.gbps, up).sent_file, "1234");
    if (bank.kind == "bond") {
      const fs::path bond = fmt::format("sys/devices/virtual/net/bond{}", ports_.size());
      link("sys/class/net" / bond.filename(), bond);
      link(device / "net" / interface / "master", bond);
      write(bond / "bonding/mode", "802.3ad 4");
      write(bond / "operstate", up ? "up" : "down");
      write(bond / "speed", std::to_string(2000 * bank.gbps));
    }
    return {port / "counters/port_xmit_data", 4,
            port / (bank.kind == "infiniband" ? "counters/symbol_error" : "hw_counters/rx_icrc_encapsulated")};
  }

  void add_port(const PortBank& bank, int gpu) {
    const fs::path device = add_endpoint(bank.near ? gpu : -1, "0x15b3", "0x020700", {5, 16});
    const bool up = !bank.for_gpus || gpu != faults_.gpu_with_ports_down;
    const bool slingshot = bank.kind == "slingshot";
    if (slingshot) write(device / "cxi/cxi0/dev", "234:0");
    TreePort port =
        slingshot || bank.kind == "interface"
            ? add_interface(fmt::format("{}{}", slingshot ? "hsn" : "eth", ports_.size()), device, bank.gbps, up)
            : add_rdma_device(bank, device, up);
    if (bank.for_gpus && up && !(faults_.half_the_ports_unused && gpu % 2 == 1)) port.owner = gpu;
    write(port.sent_file, "0");
    write(port.error_file, "0");
    ports_.push_back(port);
  }

  void count(TreePort& port, std::int64_t bytes) const {
    port.sent_bytes += bytes;
    write(port.sent_file, std::to_string(port.sent_bytes / port.bytes_per_count));
  }

  bool share_a_switch(int gpu, int other) const {
    return gpu / platform_.gpus_per_switch == other / platform_.gpus_per_switch;
  }

  bool is_far(int gpu, int device) const {
    return platform_.far_pair > 0 && !share_a_switch(gpu, device_owners_.at(device));
  }

  /// Those on the GPU's switch; or else the last one before it.
  std::vector<int> nearest_devices(int gpu) const {
    std::vector<int> nearest;
    int last_before = 0;
    for (int device = 0; device < std::ssize(device_owners_); ++device) {
      if (share_a_switch(gpu, device_owners_[device])) nearest.push_back(device);
      if (device_owners_[device] < gpu) last_before = device;
    }
    return nearest.empty() ? std::vector{last_before} : nearest;
  }

  std::string channel_line(int gpu, int device, std::string_view direction) const {
    std::string route = faults_.on_sockets    ? "NET/Socket/0"
                        : is_far(gpu, device) ? platform_.far_channel
                                              : platform_.channel;
    route.replace(route.find("/0"), 2, fmt::format("/{}", device));
    return fmt::format("Channel 00/0 : 0[{0}] -> 1[{0}] [{1}] via {2}\n", gpu, direction, route);
  }

  /// What the program reads in the log of a pair's communicator, after that of the whole job's.
  telemetry::Connections connect(int gpu, const std::vector<int>& devices) const {
    telemetry::ConnectionLog log;
    // Each of the job's rings enters at the GPU that its device is there for, and leaves from the next one.
    for (int device = 0; device < std::ssize(device_owners_); ++device) {
      if (device_owners_[device] == gpu) log.add(channel_line(gpu, device, "receive"));
      if (device_owners_[device] + 1 == gpu) log.add(channel_line(gpu, device, "send"));
    }
    log.take();
    for (const int device : devices) log.add(channel_line(gpu, device, "receive"));
    return log.take();
  }

  PairWay send(int gpu, const std::vector<int>& devices, std::int64_t bytes) {
    if (faults_.on_sockets) {
      count(ports_.back(), bytes);
      return {.rate = 2.5, .port_owners = {gpu}};
    }
    PairWay way;
    for (const int device : devices) {
      const int owner = way.port_owners.emplace_back(device_owners_.at(device));
      way.rate += is_far(gpu, device) ? platform_.far_pair : platform_.pair;
      for (TreePort& port : ports_) {
        if (port.owner != owner) continue;
        count(port, bytes / std::ssize(devices) / std::ranges::count(ports_, owner, &TreePort::owner));
        if (owner == faults_.gpu_with_port_errors) write(port.error_file, "912");
      }
    }
    return way;
  }

  const Platform& platform_;
  const HostFaults& faults_;
  TestHost host_;
  telemetry::GpuListing listing_{.answered = true, .driver = "580.95.05", .cuda_version = 13000};
  int buses_ = 0;
  std::map<int, fs::path> switches_;  ///< each one's upstream port
  std::vector<TreePort> ports_;
  std::vector<int> device_owners_;  ///< [NCCL's device]: the GPU whose ports it has fused
};

}  // namespace

HostReading read_host(const Platform& platform, const HostFaults& faults, std::int64_t pair_bytes) {
  return HostTree(platform, faults).read(pair_bytes);
}

}  // namespace gpuaccept::testing
