#include "bench/runtime/placement.hpp"

#include <algorithm>
#include <cstdio>
#include <fstream>

#include <hwloc.h>
#include <unistd.h>

#include "bench/runtime/messages.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::runtime {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap new_bitmap() { return {hwloc_bitmap_alloc(), hwloc_bitmap_free}; }

CpuSet cpus_in(hwloc_const_bitmap_t bitmap) {
  CpuSet cpus;
  for (int cpu = hwloc_bitmap_first(bitmap); cpu >= 0; cpu = hwloc_bitmap_next(bitmap, cpu)) cpus.insert(cpu);
  return cpus;
}

/// The machine, less any CPUs that the job's control group forbids.
class Topology {
 public:
  Topology() {
    if (hwloc_topology_init(&topology_) != 0 || hwloc_topology_load(topology_) != 0) {
      throw std::runtime_error("hwloc cannot read this host's CPUs");
    }
  }
  ~Topology() { hwloc_topology_destroy(topology_); }
  Topology(const Topology&) = delete;
  Topology& operator=(const Topology&) = delete;

  std::vector<CpuSet> cores() const {
    const int depth = hwloc_get_type_or_below_depth(topology_, HWLOC_OBJ_CORE);
    std::vector<CpuSet> cores(hwloc_get_nbobjs_by_depth(topology_, depth));
    for (unsigned i = 0; i < cores.size(); ++i) cores[i] = cpus_in(hwloc_get_obj_by_depth(topology_, depth, i)->cpuset);
    return cores;
  }

  /// Empty if the process cannot be asked.
  CpuSet cpus_of(pid_t process) const {
    const Bitmap bitmap = new_bitmap();
    if (hwloc_get_proc_cpubind(topology_, process, bitmap.get(), HWLOC_CPUBIND_PROCESS) != 0) return {};
    hwloc_bitmap_and(bitmap.get(), bitmap.get(), hwloc_topology_get_allowed_cpuset(topology_));
    return cpus_in(bitmap.get());
  }

  bool bind(const CpuSet& cpus) const {
    const Bitmap bitmap = new_bitmap();
    for (const int cpu : cpus) hwloc_bitmap_set(bitmap.get(), cpu);
    return hwloc_set_cpubind(topology_, bitmap.get(), HWLOC_CPUBIND_PROCESS) == 0;
  }

 private:
  hwloc_topology_t topology_ = nullptr;
};

const Topology& topology() {
  static const Topology machine;
  return machine;
}

CpuSet cpus_of_all_local_ranks(Job& job) {
  CpuSet all;
  for (const CpuSet& cpus : all_gather(job.host_control(), current_cpus())) all.insert(cpus.begin(), cpus.end());
  return all;
}

}  // namespace

std::size_t choose_gpu(const std::vector<std::vector<std::string>>& visible, std::size_t local_rank) {
  const std::vector<std::string>& own = visible.at(local_rank);
  const std::size_t turn = std::count(visible.begin(), visible.begin() + static_cast<std::ptrdiff_t>(local_rank), own);
  return turn % own.size();
}

CpuSet parse_cpu_list(const std::string& text) {
  constexpr int most_cpus = 1 << 16;
  CpuSet cpus;
  for (const std::string& range : split(text, ',')) {
    const bool leaves_out = range.starts_with('^');
    int first = 0;
    int last = 0;
    const int numbers = std::sscanf(range.c_str() + (leaves_out ? 1 : 0), "%6d-%6d", &first, &last);
    if (numbers == 1) last = first;
    if (numbers < 1 || first < 0 || last >= most_cpus) return {};
    for (int cpu = first; cpu <= last; ++cpu) leaves_out ? void(cpus.erase(cpu)) : void(cpus.insert(cpu));
  }
  return cpus;
}

std::string cpu_list_text(const CpuSet& cpus) {
  std::string text;
  for (const int cpu : cpus) {
    if (!cpus.contains(cpu - 1)) {
      text += (text.empty() ? "" : ",") + std::to_string(cpu);
    } else if (!cpus.contains(cpu + 1)) {
      text += "-" + std::to_string(cpu);
    }
  }
  return text;
}

CpuSet choose_cpus(const std::vector<CpuSet>& cores, const CpuSet& usable, const std::vector<CpuSet>& near_gpu,
                   std::size_t local_rank) {
  const CpuSet& near = near_gpu.at(local_rank);
  std::vector<CpuSet> candidates;
  for (CpuSet core : cores) {
    std::erase_if(core, [&](int cpu) { return !usable.contains(cpu) || !near.contains(cpu); });
    if (!core.empty()) candidates.push_back(std::move(core));
  }
  const std::size_t sharers = std::ranges::count(near_gpu, near);
  const std::size_t turn =
      std::count(near_gpu.begin(), near_gpu.begin() + static_cast<std::ptrdiff_t>(local_rank), near);
  // A rank has busy threads besides its own, such as NCCL's proxy. Short of two cores each, they all share.
  const bool split = candidates.size() >= 2 * sharers;
  const std::size_t first = split ? turn * candidates.size() / sharers : 0;
  const std::size_t end = split ? (turn + 1) * candidates.size() / sharers : candidates.size();
  CpuSet chosen;
  for (std::size_t core = first; core < end; ++core) chosen.insert(candidates[core].begin(), candidates[core].end());
  return chosen;
}

CpuSet current_cpus() { return topology().cpus_of(getpid()); }

void bind_near_gpu(Job& job, const std::string& pci_address) {
  // srun deals out the job's CPUs among the ranks. mpirun deals out only a few, and keeps the whole set for itself.
  CpuSet usable = cpus_of_all_local_ranks(job);
  if (launched_by_mpirun(job.environment())) usable.merge(topology().cpus_of(getppid()));

  std::string near_text;
  std::ifstream("/sys/bus/pci/devices/" + pci_address + "/local_cpulist") >> near_text;
  const CpuSet near = parse_cpu_list(near_text);
  const CpuSet chosen = choose_cpus(topology().cores(), usable,
                                    all_gather(job.host_control(), near.empty() ? usable : near), job.local_rank());
  if (!topology().bind(chosen.empty() ? usable : chosen)) {
    job.warn("rank " + std::to_string(job.rank()) + " could not be bound to the CPUs near its GPU");
  }
}

int fair_thread_count(Job& job) {
  const auto share = static_cast<int>(cpus_of_all_local_ranks(job).size()) / job.local_size();
  return std::max(1, std::min(share, static_cast<int>(current_cpus().size())));
}

}  // namespace gpuaccept::runtime
