#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>

#include "bench/health/reading.hpp"
#include "bench/telemetry/host_counters.hpp"
#include "reporting/criteria/baseline.hpp"

namespace gpuaccept::health {
namespace {

void add_counters_of_gpu(const Rank& gpu, const GpuCounters& read, const std::string& driver,
                         std::vector<Counter>& counters) {
  const std::string& board = acceptance::board_name(gpu);
  if (board.empty()) return;
  const auto add_lasting = [&](const char* name, OptionalCount value) {
    if (value) counters.push_back({gpu.pci_address, board, name, *value, true});
  };
  const auto add = [&](const char* name, OptionalCount value) {
    if (value) counters.push_back({gpu.pci_address, board + " under driver " + driver, name, *value});
  };
  add_lasting("lifetime_corrected_ecc", read.lifetime_corrected_ecc);
  add_lasting("lifetime_uncorrected_ecc", read.lifetime_uncorrected_ecc);
  add_lasting("corrected_remaps", read.corrected_remaps);
  add_lasting("uncorrected_remaps", read.uncorrected_remaps);
  add("corrected_ecc", read.corrected_ecc);
  add("uncorrected_ecc", read.uncorrected_ecc);
  add("pcie_replays", read.pcie_replays);
  add("nvlink_crc_errors", read.nvlink_crc_errors);
  add("nvlink_replays", read.nvlink_replays);
  add("nvlink_recoveries", read.nvlink_recoveries);
  add("nvlink_uncorrected_errors", read.nvlink_uncorrected_errors);
  add("c2c_errors", read.c2c_errors);
}

Counter to_counter(const HostCounter& read, const HostInventory& host) {
  Counter counter{read.part, read.part, read.name, read.after};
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
  return transformed(telemetry::read_host_counters(files),
                     [&](const HostCounter& read) { return to_counter(read, host); });
}

std::vector<Counter> gpu_counters_in(const Results& survey) {
  std::vector<Counter> counters;
  for (std::size_t rank = 0; rank < survey.telemetry.size(); ++rank)
    add_counters_of_gpu(survey.ranks[rank], survey.telemetry[rank].after, survey.inventory.hosts.front().driver,
                        counters);
  return counters;
}

}  // namespace gpuaccept::health
