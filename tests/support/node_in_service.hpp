#pragma once

#include <map>
#include <random>

#include "bench/health/memory.hpp"
#include "reporting/verdict/judge.hpp"

namespace gpuaccept::testing {

/// A simulated node of four H100s and two ports, which is checked passively against its baseline. As nvml.h says, the
/// volatile counts start anew when the driver loads or the GPU is reset, and the aggregate ones stay on the board.
class NodeInService {
 public:
  struct Gpu {
    std::string serial;
    GpuCounters counters;
    std::string uuid;
    std::int64_t energy_mj = 0;
    std::string fabric_problem;
  };
  struct Port {
    bool active = true;
    std::map<std::string, std::int64_t> counters{{"link_downed", 0}, {"link_error_recovery", 0}, {"symbol_error", 0}};
  };

  std::vector<Gpu> gpus{4};
  std::vector<Port> ports{2};
  std::vector<health::Counter> host_counters;
  bool driver_runs = true;
  acceptance::Criteria criteria;
  health::Memory memory;

  NodeInService() {
    criteria.site.hosts["n1"] = {4, {400, 400}};
    for (int gpu = 0; gpu < 4; ++gpu) {
      fit_board(gpu, 0);
      criteria.site.gpus[gpus[gpu].serial].uncorrected_errors = 0;
    }
  }

  void wait(double seconds) {
    reading_.time_seconds += seconds;
    reading_.boot.uptime_seconds += seconds;
    for (Gpu& gpu : gpus) gpu.energy_mj += std::llround(seconds * 70'000);
  }

  void set_date_by(double seconds) { reading_.time_seconds += seconds; }

  /// The rates are chosen, not measured: a few errors that the hardware corrects, and programs that crash.
  void work_for_an_hour(std::mt19937_64& random) {
    const auto draw = [&](double mean) { return std::poisson_distribution<int>(mean)(random); };
    wait(3600);
    for (int gpu = 0; gpu < std::ssize(gpus); ++gpu) {
      GpuCounters& counters = gpus[gpu].counters;
      const int corrected = draw(0.005);
      *counters.corrected_ecc += corrected;
      *counters.lifetime_corrected_ecc += corrected;
      *counters.pcie_replays += draw(2);
      *counters.nvlink_crc_errors += draw(50);
      *counters.nvlink_replays += draw(5);
      if (draw(0.02) > 0) log_xid(gpu, std::array{13, 31, 43, 45}.at(random() % 4));
    }
    for (Port& port : ports) port.counters["symbol_error"] += draw(1);
    log("audit: a line of no interest");
  }

  /// Training its links leaves errors in the counters that have just been cleared.
  void reset_gpu(int gpu) {
    GpuCounters& counters = gpus[gpu].counters;
    counters.corrected_ecc = counters.uncorrected_ecc = counters.pcie_replays = counters.nvlink_crc_errors = 0;
    gpus[gpu].energy_mj = 0;
    counters.nvlink_replays = 500;
    counters.nvlink_recoveries = ++resets_;
  }

  void load_driver(const std::string& version) {
    driver_ = version;
    for (int gpu = 0; gpu < std::ssize(gpus); ++gpu) reset_gpu(gpu);
  }

  /// A spare that has seen use.
  void swap_board(int gpu) { fit_board(gpu, 5000); }

  /// Up to the moment when slurmd starts.
  void reboot() {
    reading_.boot = {std::to_string(++boots_), 40};
    reading_.log = {};
    log("Linux version 6.8.0");
    driver_runs = false;
    for (Port& port : ports) port = {.active = false};
    for (int gpu = 0; gpu < std::ssize(gpus); ++gpu) reset_gpu(gpu);
  }

  void finish_booting() {
    wait(1800);
    driver_runs = true;
    for (Port& port : ports)
      port = {true, {{"link_downed", boots_}, {"link_error_recovery", 1}, {"symbol_error", 900}}};
  }

  void log_xid(int gpu, int xid) {
    log(fmt::format("NVRM: Xid (PCI:0000:1{}:00): {}, pid=4242, name=python, Ch 00000008", gpu, xid));
  }

  /// As the scripts do: it acts on what it finds.
  Verdict check(const health::Occasion& occasion = {}) {
    Verdict verdict = only_look(occasion);
    if (verdict.outcome != Outcome::incomplete) memory.acknowledge(verdict.outcome != Outcome::fail);
    return verdict;
  }

  Verdict only_look(const health::Occasion& occasion = {}) {
    wait(1);
    Results results = survey();
    reading_.counters = health::gpu_counters_in(
        results, transformed(gpus, [](const Gpu& gpu) { return OptionalCount(gpu.energy_mj); }));
    append(reading_.counters, host_counters);
    for (int port = 0; port < std::ssize(ports); ++port) {
      for (const auto& [name, value] : ports[port].counters)
        reading_.counters.push_back(
            {name_of_port(port), name_of_port(port), name, value, health::Counter::Kind::of_link, ports[port].active});
    }
    memory.update(reading_, occasion, criteria.policy,
                  results.node_check.emplace(NodeCheck{reading_.boot.uptime_seconds}));
    Verdict verdict = acceptance::judge({.standalone = {{"", results}}}, criteria);
    memory.note_faults(verdict);
    return verdict;
  }

 private:
  static std::string name_of_port(int port) { return fmt::format("mlx5_{}:1", port); }

  void fit_board(int gpu, std::int64_t earlier_errors) {
    gpus[gpu] = {fmt::format("16549220{:05}", ++boards_), {0, 0, 0, 0, 0, 0, 0, 18, 0, 0, 0}};
    gpus[gpu].uuid = "GPU-" + gpus[gpu].serial;
    gpus[gpu].counters.lifetime_corrected_ecc = earlier_errors;
    gpus[gpu].counters.lifetime_uncorrected_ecc = earlier_errors > 0 ? 1 : 0;
  }

  void log(const std::string& text) {
    const std::int64_t record = ++reading_.log.last_record;
    reading_.log.lines.emplace_back(record, fmt::format("4,{},1000000,-;{}", record, text));
    if (text.find("Xid") == std::string::npos) reading_.log.lines.pop_back();
  }

  Results survey() const {
    Results results{.provenance = {.command = "check-node"}, .complete = true};
    HostInventory host{.host = "n1", .driver = driver_, .pci_devices = 100};
    for (int number = 0; number < std::ssize(gpus); ++number) {
      const Rank rank{.host = "n1",
                      .local_rank = number,
                      .device = "cuda:0",
                      .gpu_name = "NVIDIA H100 80GB HBM3",
                      .gpu_uuid = gpus[number].uuid,
                      .pci_address = fmt::format("0000:1{}:00.0", number),
                      .serial = gpus[number].serial,
                      .nvlink_fabric_problem = gpus[number].fabric_problem};
      host.gpus.push_back({.access = GpuAccess::unread, .pci_address = rank.pci_address});
      if (!driver_runs) continue;
      host.gpus.back() = {
          .pci_address = rank.pci_address, .name = rank.gpu_name, .uuid = rank.gpu_uuid, .ecc = "on", .pcie_width = 16};
      results.ranks.push_back(rank);
      results.telemetry.push_back({.samples = {{.slowdown_reasons = 0, .temperature_c = 40}},
                                   .before = gpus[number].counters,
                                   .after = gpus[number].counters,
                                   .xid_events_watched = true});
    }
    if (!driver_runs) {
      host.nvml_problem = std::string(nvml_does_not_start) + ": Driver Not Loaded";
      results.ranks = {{.host = "n1"}};
    }
    for (int port = 0; port < std::ssize(ports); ++port)
      host.rdma_ports.push_back({name_of_port(port), true, ports[port].active, 400});
    results.inventory.hosts = {host};
    return results;
  }

  health::Reading reading_{.time_seconds = 1.8e9, .boot = {"0", 86400}, .log = {.last_record = 1000}};
  std::string driver_ = "580.65.06";
  int boards_ = 0;
  int boots_ = 0;
  int resets_ = 0;
};

}  // namespace gpuaccept::testing
