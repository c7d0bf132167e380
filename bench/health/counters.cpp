#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>

#include <sys/stat.h>

#include "bench/health/reading.hpp"
#include "bench/telemetry/host_counters.hpp"
#include "bench/telemetry/host_paths.hpp"

namespace gpuaccept::health {
namespace {

using CounterKind = Counter::Kind;

std::string under_driver(const std::string& chip, const std::string& driver) {
  return chip + " under driver " + driver;
}

/// sysfs gives each new file a new inode.
OptionalCount inode_of(const HostFiles& files, const std::string& name) {
  struct stat status {};
  if (::stat(files.path(name).c_str(), &status) != 0) return std::nullopt;
  return static_cast<std::int64_t>(status.st_ino);
}

/// NVIDIA's driver frees a GPU's interrupts when it lets go of it, as for a reset, and asks for them again when it
/// takes it up. Linux then makes their files anew.
OptionalCount mark_of_gpu(const HostFiles& files, const std::string& pci_address) {
  const std::string folder = "sys/bus/pci/devices/" + pci_address + "/msi_irqs/";
  const std::vector<std::string> interrupts = files.entries(folder);
  return interrupts.empty() ? std::nullopt : inode_of(files, folder + interrupts.front());
}

/// To reset an adapter, mlx5 removes its RDMA device and adds it again. `port` is named like "mlx5_0:1".
OptionalCount mark_of_adapter(const HostFiles& files, const std::string& port) {
  return inode_of(files, "sys/class/infiniband/" + port.substr(0, port.rfind(':')));
}

void add_counters_of_gpu(const Rank& gpu, const GpuCounters& read, OptionalCount energy_mj, const std::string& driver,
                         std::vector<Counter>& counters) {
  // The GPUs of one board share its serial number.
  const std::string& chip = gpu.gpu_uuid.empty() ? gpu.serial : gpu.gpu_uuid;
  if (chip.empty()) return;
  const bool links_are_up = gpu.nvlink_fabric_problem.empty() && read.nvlinks_active != 0;
  const auto add = [&](CounterKind kind, const char* name, OptionalCount value, bool settled = true) {
    const std::string identity = kind == CounterKind::lasting ? chip : under_driver(chip, driver);
    if (value) counters.push_back({gpu.pci_address, identity, name, *value, kind, settled, chip});
  };
  add(CounterKind::lasting, "lifetime_corrected_ecc", read.lifetime_corrected_ecc);
  add(CounterKind::lasting, "lifetime_uncorrected_ecc", read.lifetime_uncorrected_ecc);
  add(CounterKind::lasting, "corrected_remaps", read.corrected_remaps);
  add(CounterKind::lasting, "uncorrected_remaps", read.uncorrected_remaps);
  add(CounterKind::plain, "corrected_ecc", read.corrected_ecc);
  add(CounterKind::plain, "uncorrected_ecc", read.uncorrected_ecc);
  add(CounterKind::of_link, "pcie_replays", read.pcie_replays);
  add(CounterKind::of_link, "c2c_errors", read.c2c_errors);
  add(CounterKind::of_link, "nvlink_crc_errors", read.nvlink_crc_errors, links_are_up);
  add(CounterKind::of_link, "nvlink_replays", read.nvlink_replays, links_are_up);
  add(CounterKind::of_link, "nvlink_recoveries", read.nvlink_recoveries, links_are_up);
  add(CounterKind::of_link, "nvlink_uncorrected_errors", read.nvlink_uncorrected_errors, links_are_up);
  add(CounterKind::of_work, "energy_mj", energy_mj);
}

Counter to_counter(const HostCounter& read, const HostInventory& host) {
  Counter counter{read.part, read.part, read.name, read.after};
  if (read.kind == CountedPart::port)
    counter.kind = read.name == sent_bytes_counter ? CounterKind::of_work : CounterKind::of_link;
  // To load a driver resets the GPUs, and their links may count errors meanwhile.
  if (read.kind == CountedPart::pcie_device) counter.identity += " under driver " + host.driver;
  for (const std::vector<NetworkPort>* ports : {&host.rdma_ports, &host.interfaces}) {
    const auto port = std::ranges::find(*ports, read.part, &NetworkPort::name);
    if (port == ports->end()) continue;
    counter.identity += fmt::format(" {} with firmware {}", port->guid, port->firmware);
    counter.settled = port->active;
  }
  return counter;
}

}  // namespace

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Boot read_boot(const HostFiles& files) {
  const std::string uptime = files.line("proc/uptime");
  return {files.line("proc/sys/kernel/random/boot_id"), uptime.empty() ? NAN : std::strtod(uptime.c_str(), nullptr)};
}

std::vector<Counter> read_host_counters(const HostFiles& files, const HostInventory& host) {
  std::vector<HostCounter> all = telemetry::read_host_counters(files);
  for (const auto& [port, bytes] : telemetry::read_sent_bytes(files, host.rdma_ports))
    all.push_back({CountedPart::port, port, std::string(sent_bytes_counter), bytes, bytes});
  std::vector<Counter> counters = transformed(all, [&](const HostCounter& read) { return to_counter(read, host); });
  for (const NetworkPort& port : host.rdma_ports) {
    if (const OptionalCount mark = mark_of_adapter(files, port.name)) {
      counters.push_back(to_counter({CountedPart::port, port.name, "device", *mark, *mark}, host));
      counters.back().kind = CounterKind::mark;
    }
  }
  for (const GpuInventory& gpu : host.gpus) {
    if (const OptionalCount mark = mark_of_gpu(files, gpu.pci_address); mark && !gpu.uuid.empty())
      counters.push_back(
          {gpu.pci_address, under_driver(gpu.uuid, host.driver), "interrupts", *mark, CounterKind::mark});
  }
  return counters;
}

std::vector<Counter> gpu_counters_in(const Results& survey, const std::vector<OptionalCount>& energies_mj) {
  std::vector<Counter> counters;
  for (std::size_t rank = 0; rank < survey.telemetry.size(); ++rank)
    add_counters_of_gpu(survey.ranks[rank], survey.telemetry[rank].after, energies_mj.at(rank),
                        survey.inventory.hosts.front().driver, counters);
  return counters;
}

}  // namespace gpuaccept::health
