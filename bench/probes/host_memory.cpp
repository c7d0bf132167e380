#include <algorithm>
#include <barrier>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <numeric>
#include <thread>

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bench/probes/host_probes.hpp"
#include "bench/runtime/placement.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::probes {
namespace {

using runtime::CpuSet;

/// False if the job's control group has no such CPU.
bool bind_thread_to(int cpu) {
  cpu_set_t only{};
  if (cpu < CPU_SETSIZE) CPU_SET(cpu, &only);
  return ::sched_setaffinity(0, sizeof only, &only) == 0;
}

/// One hardware thread of each core. A rank is bound to a few cores, so a thread of its own tries out the others.
std::vector<int> usable_cores(const HostFiles& files, const CpuSet& cpus) {
  std::vector<int> cores;
  std::jthread([&] {
    CpuSet taken;
    for (const int cpu : cpus) {
      if (taken.contains(cpu) || !bind_thread_to(cpu)) continue;
      cores.push_back(cpu);
      taken.merge(runtime::parse_cpu_list(
          files.line(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu))));
    }
  }).join();
  return cores;
}

/// The share of these CPUs that is at work while this thread sleeps. It counts what a hypervisor gives to other guests.
double load_on(const HostFiles& files, const CpuSet& cpus) {
  const auto busy_and_idle_ticks = [&] {
    std::pair<double, double> sum;
    for (const std::string& line : split(files.text("proc/stat"), '\n')) {
      int cpu = -1;
      std::array<double, 8> ticks{};  // user, nice, system, idle, iowait, irq, softirq and steal
      const int read = std::sscanf(line.c_str(), "cpu%6d %lf %lf %lf %lf %lf %lf %lf %lf", &cpu, ticks.data(),
                                   &ticks[1], &ticks[2], &ticks[3], &ticks[4], &ticks[5], &ticks[6], &ticks[7]);
      if (line.starts_with("cpu ") || read != 9 || !cpus.contains(cpu)) continue;
      const double idle = ticks[3] + ticks[4];
      sum.first += std::accumulate(ticks.begin(), ticks.end(), 0.0) - idle;
      sum.second += idle;
    }
    return sum;
  };
  const auto [busy_before, idle_before] = busy_and_idle_ticks();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  const auto [busy_after, idle_after] = busy_and_idle_ticks();
  const double busy = busy_after - busy_before;
  return busy > 0 ? std::min(1.0, busy / (busy + std::max(0.0, idle_after - idle_before))) : 0;
}

/// Pages that are first touched on a node's CPU come from that node, unless it has none free.
class NodeMemory {
 public:
  NodeMemory(const telemetry::NumaNode& node, std::size_t bytes)
      : bytes_(bytes), start_(::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (start_ == MAP_FAILED) return;
    const auto needed = 2 * static_cast<std::int64_t>(bytes);
    const std::int64_t free_bytes = node.free_bytes.value_or(0);
    // Binding makes Linux give up page cache. With too little of that it would kill a process, and containers forbid
    // it.
    usable_ =
        free_bytes >= needed || (free_bytes + node.idle_cache_bytes.value_or(0) >= needed && bind_to(node.number));
  }
  ~NodeMemory() {
    if (start_ != MAP_FAILED) ::munmap(start_, bytes_);
  }
  NodeMemory(const NodeMemory&) = delete;
  NodeMemory& operator=(const NodeMemory&) = delete;

  bool usable() const { return usable_; }
  char* data() const { return static_cast<char*>(start_); }

 private:
  bool bind_to(int node) const {
    constexpr int bits = 64;
    std::vector<std::uint64_t> mask(node / bits + 2);
    mask[node / bits] = std::uint64_t{1} << static_cast<unsigned>(node % bits);
    return ::syscall(SYS_mbind, start_, bytes_, MPOL_BIND, mask.data(), mask.size() * bits, 0) == 0;
  }

  std::size_t bytes_;
  void* start_;
  bool usable_ = false;
};

double thread_cpu_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// The passes of all the threads, which meet between them. Other work only ever slows a pass, so the fastest counts.
struct CopyPasses {
  double least_seconds = 0;
  std::vector<double> cpu_seconds;  ///< [thread], in the latest pass
  int meetings = 0;
  runtime::Clock::time_point first_start;
  runtime::Clock::time_point start;
  double best_seconds = 0;
  double waiting_share = 0;  ///< of the best pass, in which its slowest thread did not run
  bool done = false;

  void meet() {
    constexpr int least_passes = 3;
    const double seconds = runtime::seconds_since(start);
    if (meetings == 0) {
      first_start = runtime::Clock::now();
    } else if (meetings == 1 || seconds < best_seconds) {
      best_seconds = seconds;
      waiting_share = std::clamp(1 - std::ranges::max(cpu_seconds) / seconds, 0.0, 1.0);
    }
    done = meetings++ >= least_passes && runtime::seconds_since(first_start) >= least_seconds;
    start = runtime::Clock::now();
  }
};

/// Each thread copies `half` bytes to the next `half`, again and again.
CopyPasses time_copy_passes(char* memory, std::size_t half, const std::vector<int>& cores, double least_seconds) {
  CopyPasses passes{least_seconds, std::vector<double>(cores.size())};
  std::barrier meeting(std::ssize(cores), [&passes]() noexcept { passes.meet(); });
  std::vector<std::jthread> threads;
  threads.reserve(cores.size());
  for (std::size_t thread = 0; thread < cores.size(); ++thread) {
    threads.emplace_back([&, thread] {
      bind_thread_to(cores[thread]);
      char* const own = memory + 2 * half * thread;
      std::memset(own, 1, 2 * half);
      for (meeting.arrive_and_wait(); !passes.done; meeting.arrive_and_wait()) {
        const double before = thread_cpu_seconds();
        std::memcpy(own + half, own, half);
        passes.cpu_seconds[thread] = thread_cpu_seconds() - before;
      }
    });
  }
  threads.clear();  // waits for them
  return passes;
}

}  // namespace

HostTest time_host_memory(const HostFiles& files, const telemetry::NumaNode& node, bool tiny) {
  constexpr double load_of_a_job = 0.25;
  constexpr std::size_t page_bytes = 4096;
  const std::size_t bytes = tiny ? std::size_t{1} << 16U : std::size_t{1} << 31U;  // far more than a CPU's caches
  const CpuSet cpus = runtime::parse_cpu_list(node.cpus);
  std::vector<int> cores = usable_cores(files, cpus);
  if (tiny && !cores.empty()) cores.erase(cores.begin() + 1, cores.end());
  HostTest test{.probe = HostProbe::memory,
                .tiny = tiny,
                .numa_node = node.number,
                .threads = static_cast<int>(cores.size()),
                .other_load = tiny ? 0 : load_on(files, cpus)};
  const NodeMemory memory(node, bytes);
  if (!memory.usable()) test.problem = "too little of its memory is free";
  if (test.other_load > load_of_a_job) test.problem = "other work had its CPUs";
  if (cores.empty()) test.problem = "the job has none of its CPUs";
  if (!test.problem.empty()) return test;

  const std::size_t half = bytes / cores.size() / 2 / page_bytes * page_bytes;
  const CopyPasses passes = time_copy_passes(memory.data(), half, cores, tiny ? 0 : 0.3);
  test.work = static_cast<double>(2 * half * cores.size());
  test.seconds = passes.best_seconds;
  test.other_load = std::max(test.other_load, passes.waiting_share);
  return test;
}

}  // namespace gpuaccept::probes
