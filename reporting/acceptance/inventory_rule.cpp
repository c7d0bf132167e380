#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>

#include "reporting/acceptance/hardware.hpp"
#include "reporting/acceptance/rules.hpp"
#include "reporting/analysis/odd_ones_out.hpp"
#include "reporting/results/host_list.hpp"

namespace gpuaccept::acceptance {
namespace {

struct HostGpu {
  const HostInventory* host;
  const GpuInventory* gpu;
};

class InventoryJudgement {
 public:
  explicit InventoryJudgement(const Results& results) : results_(results), hosts_(results.inventory.hosts) {
    for (const HostInventory& host : hosts_) {
      for (const GpuInventory& gpu : host.gpus) {
        // Another job's GPU on a shared host is not on trial.
        if (gpu.access != GpuAccess::withheld && (gpu.in_job != 0 || gpu.access != GpuAccess::listed)) {
          gpus_.push_back({&host, &gpu});
        }
      }
    }
  }

  /// The warnings, the gaps and the failures each make a check, so that a retest can replace one and leave the others.
  Checks judge() {
    count_against_order();
    for (const HostGpu& each : gpus_) inspect(each);
    compare_hosts();
    compare_gpus();
    compare_ports();
    for (const HostInventory& host : hosts_) inspect(host);
    Checks checks;
    for (const Status status : {Status::warn, Status::not_measured, Status::fail}) {
      if (remarks_.contains(status)) checks.push_back(check_of(status));
    }
    if (checks.empty()) checks.push_back({.status = Status::pass, .source = Source::ours, .detail = summary()});
    return checks;
  }

 private:
  struct Remark {
    std::string what;
    std::string_view advice;
    std::vector<std::string> hosts, parts;
    std::vector<int> ranks;
  };

  Remark& remark(Status status, const std::string& what, std::string_view advice) {
    std::vector<Remark>& all = remarks_[status];
    const auto same = std::ranges::find(all, what, &Remark::what);
    return same == all.end() ? all.emplace_back(Remark{what, advice}) : *same;
  }

  void note(Status status, const HostInventory& host, const std::string& what, std::string_view advice) {
    remark(status, what, advice).hosts.push_back(host.host);
  }

  void note(Status status, const HostGpu& at, const std::string& what, std::string_view advice) {
    Remark& made = remark(status, what, advice);
    made.hosts.push_back(at.host->host);
    made.parts.push_back(fmt::format("{} {}{}", at.host->host, at.gpu->pci_address,
                                     at.gpu->serial.empty() ? "" : ", serial " + at.gpu->serial));
    const auto rank = std::ranges::find(results_.ranks, at.gpu->uuid, &Rank::gpu_uuid);
    if (!at.gpu->uuid.empty() && rank != results_.ranks.end())
      made.ranks.push_back(static_cast<int>(rank - results_.ranks.begin()));
  }

  Check check_of(Status status) const {
    Check check{.status = status, .source = Source::ours, .clears_the_rest = true};
    std::set<std::string_view> advised;
    constexpr std::size_t most_told = 8;
    const std::vector<Remark>& all = remarks_.at(status);
    for (const Remark& each : all) {
      check.hosts.insert(check.hosts.end(), each.hosts.begin(), each.hosts.end());
      check.ranks.insert(check.ranks.end(), each.ranks.begin(), each.ranks.end());
      check.clears_the_rest = check.clears_the_rest && !each.hosts.empty();
      if (advised.insert(each.advice).second) check.advice.append(check.advice.empty() ? "" : " ").append(each.advice);
      if (static_cast<std::size_t>(&each - all.data()) >= most_told) continue;
      const std::string where = each.parts.size() == 1 ? each.parts[0]
                                : each.parts.empty()
                                    ? slurm_host_list(each.hosts)
                                    : fmt::format("{} GPUs of {}", each.parts.size(), slurm_host_list(each.hosts));
      check.detail +=
          fmt::format("{}{}{}{}", check.detail.empty() ? "" : "; ", where, where.empty() ? "" : ": ", each.what);
    }
    if (all.size() > most_told) check.detail += fmt::format("; and {} more", all.size() - most_told);
    blame(check, {}, {});                  // sorts the culprits, and drops repeats
    if (status == Status::not_measured) {  // no one is to blame for a gap
      check.hosts.clear();
      check.ranks.clear();
    }
    return check;
  }

  /// Those that an acceptance tests; or, before one, those that a job could have.
  std::int64_t usable_gpus(const HostInventory& host) const {
    if (std::ranges::any_of(results_.ranks, &Rank::has_gpu)) {
      return std::ranges::count_if(results_.ranks,
                                   [&](const Rank& rank) { return rank.has_gpu() && rank.host == host.host; });
    }
    return std::ranges::count_if(host.gpus, [](const GpuInventory& gpu) {
      return gpu.access == GpuAccess::listed || gpu.access == GpuAccess::unread;
    });
  }

  void count_against_order() {
    constexpr std::string_view advice =
        "Compare 'nvidia-smi -L' and 'lspci -d 10de:' on the hosts with the order, and see that the job has all the "
        "hosts and a rank for each GPU.";
    const OptionalCount expected = results_.inventory.expected_gpus;
    if (!expected) return;
    std::int64_t total = 0;
    std::int64_t most = 0;
    for (const HostInventory& host : hosts_) {
      total += usable_gpus(host);
      most = std::max(most, usable_gpus(host));
    }
    // An order is for no fewer GPUs than one host has, so a number that small is each host's.
    const bool of_each_host = hosts_.size() > 1 && total > *expected && *expected <= 2 * most;
    const std::int64_t wanted = *expected * (of_each_host ? std::ssize(hosts_) : 1);
    if (total > wanted) remark(Status::warn, fmt::format("{} GPUs where {} are expected", total, wanted), advice);
    if (total < wanted) remark(Status::fail, fmt::format("{} GPUs where {} are expected", total, wanted), advice);
    const std::int64_t for_each = of_each_host ? *expected : total >= wanted ? 0 : hosts_.size() == 1 ? wanted : most;
    for (const HostInventory& host : hosts_) {
      if (usable_gpus(host) >= for_each) continue;
      note(Status::fail, host, fmt::format("{} of {} GPUs", usable_gpus(host), for_each), advice);
    }
  }

  void inspect(const HostGpu& at) {
    constexpr std::string_view reseat =
        "Read the host's kernel log, power-cycle it, and if the fault stays have the board reseated.";
    const GpuInventory& gpu = *at.gpu;
    const OptionalCount full_width = std::max(gpu.pcie_system_width, gpu.pcie_card_width);
    const bool sliced = gpu.virtualization == "vgpu";
    if (gpu.pcie_width && gpu.pcie_width < full_width && !sliced) {
      // A slot that is built narrow is a design; a link that trained narrow is a fault.
      const bool by_design = gpu.pcie_width == gpu.pcie_system_width;
      note(by_design ? Status::warn : Status::fail, at,
           fmt::format("its PCIe {} is x{} of x{}", by_design ? "slot" : "link", *gpu.pcie_width, *full_width), reseat);
    }
    if (gpu.access == GpuAccess::unlisted) {
      const bool other_driver = gpu.kernel_driver != "nvidia";
      return note(other_driver && at.host->gpus.size() > 1 && is_of_its_own_kind(at) ? Status::warn : Status::fail, at,
                  "on the PCI bus, but the driver does not list it", reseat);
    }
    if (gpu.access != GpuAccess::listed) return;
    if (!gpu.problem.empty()) return note(Status::fail, at, gpu.problem, reseat);
    if (gpu.remap_failed == 1)
      note(Status::fail, at, "a memory row could not be remapped", "Have a GPU with a failed remap replaced.");
    if (gpu.remap_pending == 1)
      note(Status::warn, at, "a memory remap is pending", "A pending remap takes effect when the GPU is reset.");
    if (gpu.ecc == "off") note(Status::warn, at, "ECC is off", "Turn ECC on with 'nvidia-smi -e 1', and reboot.");
    if (gpu.mig == 1) note(Status::warn, at, "MIG is on", "Turn MIG off for the test with 'nvidia-smi -mig 0'.");
    if (sliced)
      note(Status::warn, at, "it is a vGPU", "A vGPU shares its board with other guests. Test on whole GPUs.");
    if (!gpu.other_processes.empty() && gpu.other_processes != "none") {
      note(Status::warn, at, "in use by " + gpu.other_processes,
           "Stop other work on the GPUs: it spoils their figures.");
    }
    // A card with an unused bridge connector has links that are rightly down, and MIG turns them off.
    if (has_nvlink(gpu.name) && gpu.mig != 1 && gpu.nvlinks_active < gpu.nvlinks) {
      const bool alone = gpu.nvlinks_active == 0 && at.host->gpus.size() == 1;
      if (!alone)
        note(Status::fail, at, fmt::format("{} of {} NVLinks are up", *gpu.nvlinks_active, *gpu.nvlinks),
             nvlink_advice);
    }
    if (gpu.ecc.empty() || !gpu.pcie_width)
      note(Status::not_measured, at, "its ECC mode or its PCIe link could not be read", nvml_advice);
  }

  /// As a display adapter beside the compute GPUs is.
  static bool is_of_its_own_kind(const HostGpu& at) {
    return std::ranges::count(at.host->gpus, at.gpu->pci_device, &GpuInventory::pci_device) == 1;
  }

  void inspect(const HostInventory& host) {
    constexpr std::int64_t least_locked_bytes = std::int64_t{1} << 30;
    constexpr std::int64_t least_shared_bytes = std::int64_t{1} << 30;
    const bool listed = std::ranges::count(host.gpus, GpuAccess::listed, &GpuInventory::access) > 0;
    if (!listed) {
      const std::string why = host.nvml_problem.empty() ? "the driver lists none" : host.nvml_problem;
      note(Status::not_measured, host, "no GPU was read: " + why, nvml_advice);
    } else if (!host.nvml_problem.empty()) {
      note(Status::fail, host, host.nvml_problem, "Read the host's kernel log for Xids, and power-cycle it.");
    }
    const auto driven = std::ranges::count_if(
        host.gpus, [](const GpuInventory& gpu) { return gpu.access == GpuAccess::listed && gpu.in_job == 1; });
    if (listed && host.gpus.front().in_job && driven < usable_gpus(host) &&
        std::ranges::count(host.gpus, 1, &GpuInventory::mig) == 0) {
      note(Status::not_measured, host, "NVML does not list every GPU that the job drives", nvml_advice);
    }
    if (std::ranges::any_of(host.rdma_ports, &NetworkPort::active) &&
        host.memlock_bytes.value_or(unlimited_bytes) < least_locked_bytes) {
      note(Status::warn, host, fmt::format("locked memory is limited to {} KiB", *host.memlock_bytes >> 10),
           "RDMA needs locked memory: set LimitMEMLOCK=infinity for slurmd, or --ulimit memlock=-1 for a container.");
    }
    if (usable_gpus(host) > 1 && host.shm_bytes.value_or(unlimited_bytes) < least_shared_bytes) {
      note(Status::warn, host, fmt::format("/dev/shm has {} MiB", *host.shm_bytes >> 20),
           "NCCL needs shared memory: give a container --shm-size=1g or more.");
    }
  }

  template <typename Part, typename Value>
  void note_odd_ones(Status status, const std::vector<Part>& parts, std::string_view name, Value value_of,
                     std::string_view advice) {
    std::vector<std::string> values(parts.size());
    std::ranges::transform(parts, values.begin(), value_of);
    const std::vector<analysis::Variant> all = analysis::variants_of(values);
    for (const analysis::Variant& odd : analysis::odd_ones_out(values)) {
      const std::string& other = all[odd.value == all[0].value ? 1 : 0].value;
      for (const std::size_t member : odd.members) {
        note(status, parts[member], fmt::format("{} {}, where others have {}", name, odd.value, other), advice);
      }
    }
  }

  /// Hosts of one make, with one model of GPU.
  std::map<std::string, std::vector<const HostInventory*>> like_hosts() const {
    std::map<std::string, std::vector<const HostInventory*>> kinds;
    for (const HostInventory& host : hosts_) {
      const auto listed = std::ranges::find(host.gpus, GpuAccess::listed, &GpuInventory::access);
      kinds[host.product + (listed == host.gpus.end() ? "" : listed->name)].push_back(&host);
    }
    return kinds;
  }

  void compare_hosts() {
    note_odd_ones(Status::warn, hosts_, "driver", &HostInventory::driver, alike_advice);
    for (const auto& [kind, hosts] : like_hosts()) {
      // Where the PCI bus cannot be read, a GPU that is outside the job cannot be told from a missing one.
      std::size_t most = 0;
      for (const HostInventory* host : hosts) most = std::max(most, host->gpus.size());
      for (const HostInventory* host : hosts) {
        const bool bus_shows_them = std::ranges::none_of(host->gpus, &std::string::empty, &GpuInventory::pci_device);
        if (!host->pci_devices || !bus_shows_them || host->gpus.empty() || host->gpus.size() == most) continue;
        note(host->virtualization == "none" ? Status::fail : Status::warn, *host,
             fmt::format("{} GPUs on the PCI bus, where like hosts have {}", host->gpus.size(), most),
             "A GPU that is not on the bus is unpowered, unseated or dead: see the BMC's event log.");
      }
    }
  }

  void compare_gpus() {
    std::map<std::string, std::vector<HostGpu>> by_model;
    for (const HostGpu& each : gpus_) {
      if (each.gpu->access == GpuAccess::listed && each.gpu->problem.empty()) by_model[each.gpu->name].push_back(each);
    }
    for (const auto& [model, gpus] : by_model) {
      note_odd_ones(
          Status::warn, gpus, "VBIOS", [](const HostGpu& at) { return at.gpu->vbios; }, alike_advice);
      const auto limit = [](const HostGpu& at) {
        return at.gpu->power_limit_w ? fmt::format("{} W", *at.gpu->power_limit_w) : "";
      };
      note_odd_ones(Status::warn, gpus, "power limit", limit, alike_advice);
      const auto best = [&gpus = gpus](OptionalCount GpuInventory::*member) {
        OptionalCount most;
        for (const HostGpu& at : gpus) most = std::max(most, at.gpu->*member);
        return most;
      };
      const OptionalCount links = best(&GpuInventory::nvlinks_active);
      const OptionalCount generation = best(&GpuInventory::pcie_system_generation);
      for (const HostGpu& at : gpus) {
        const GpuInventory& gpu = *at.gpu;
        // Some drivers do not count a dead link at all.
        if (has_nvlink(model) && gpu.mig != 1 && gpu.nvlinks_active == gpu.nvlinks && gpu.nvlinks_active &&
            gpu.nvlinks_active < links) {
          note(Status::fail, at, fmt::format("{} of {} NVLinks are up", *gpu.nvlinks_active, *links), nvlink_advice);
        }
        if (gpu.pcie_system_generation && gpu.pcie_system_generation < generation) {
          note(Status::warn, at,
               fmt::format("PCIe generation {}, where others have {}", *gpu.pcie_system_generation, *generation),
               alike_advice);
        }
      }
    }
  }

  void compare_ports() {
    constexpr std::string_view advice =
        "Check the port's cable, its switch port and the subnet manager, as with 'ibstat'.";
    for (const auto& [kind, hosts] : like_hosts()) {
      std::map<std::string, std::vector<float>> rates_up;  // by the port's name
      for (const HostInventory* host : hosts) {
        for (const NetworkPort& port : host->rdma_ports) {
          if (port.active) rates_up[port.name].push_back(port.rate_gbps > 0 ? port.rate_gbps : 0);
        }
      }
      for (const auto& [name, rates] : rates_up) {
        if (2 * rates.size() < hosts.size()) continue;  // a port that few hosts use is no part of the design
        const float usual_rate = std::ranges::max(rates);
        for (const HostInventory* host : hosts) {
          const auto port = std::ranges::find(host->rdma_ports, name, &NetworkPort::name);
          const auto up = std::ranges::count_if(host->rdma_ports, &NetworkPort::active);
          if (port == host->rdma_ports.end()) {
            // With as many up as the others, its adapters only have other names.
            if (up < most_ports_up(hosts))
              note(Status::fail, *host, fmt::format("RDMA port {} is missing", name), advice);
          } else if (!port->active) {
            note(Status::fail, *host, fmt::format("RDMA port {} is down, and up on other hosts", name), advice);
          } else if (port->rate_gbps < usual_rate) {
            note(Status::warn, *host,
                 fmt::format("RDMA port {} runs at {:g} of {:g} Gb/s", name, port->rate_gbps, usual_rate), advice);
          }
        }
      }
    }
  }

  static std::ptrdiff_t most_ports_up(const std::vector<const HostInventory*>& hosts) {
    std::ptrdiff_t most = 0;
    for (const HostInventory* host : hosts)
      most = std::max(most, std::ranges::count_if(host->rdma_ports, &NetworkPort::active));
    return most;
  }

  std::string summary() const {
    std::size_t present = 0;
    for (const HostInventory& host : hosts_) present += host.gpus.size();
    std::string text = fmt::format("{} GPU{} on {} host{}, none odd", gpus_.size(), gpus_.size() == 1 ? "" : "s",
                                   hosts_.size(), hosts_.size() == 1 ? "" : "s");
    if (present > gpus_.size()) text += fmt::format("; {} more are outside this job", present - gpus_.size());
    return results_.inventory.expected_gpus ? text : text + "; no --expect-gpus was given";
  }

  static constexpr std::string_view alike_advice = "Give like hosts the same driver, firmware and settings.";
  static constexpr std::string_view nvlink_advice =
      "See 'nvidia-smi nvlink --status' and the fabric manager's log; a link that stays down needs the board or its "
      "tray reseated.";

  const Results& results_;
  const std::vector<HostInventory>& hosts_;
  std::vector<HostGpu> gpus_;
  std::map<Status, std::vector<Remark>> remarks_;
};

}  // namespace

Checks check_inventory(const Case& the_case) {
  Checks checks;
  for (const auto* runs : {&the_case.evidence.runs, &the_case.evidence.surveys}) {
    for (const Run& run : *runs) {
      if (run.results.inventory.hosts.empty()) continue;
      for (Check& check : InventoryJudgement(run.results).judge()) {
        check.required = true;
        name_the_run(check, the_case, run);
        checks.push_back(std::move(check));
      }
    }
  }
  return checks;
}

}  // namespace gpuaccept::acceptance
