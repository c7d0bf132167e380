#include "bench/runtime/affinity.hpp"

#include <algorithm>
#include <fstream>

#include <hwloc.h>
#include <unistd.h>

#include "bench/runtime/messages.hpp"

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
