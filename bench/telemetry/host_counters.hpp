#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "bench/telemetry/host_files.hpp"
#include "reporting/results/host.hpp"

namespace gpuaccept::telemetry {

/// The error counters of the host's memory, of its network ports, and of every PCIe device between its CPUs and a GPU,
/// an NVSwitch or an adapter. `before` and `after` are both the present value. Any user may read them.
std::vector<HostCounter> read_host_counters(const HostFiles& files);

/// Moves `after` on to a newer reading. A counter that has vanished keeps its last value.
void advance(std::vector<HostCounter>& counters, const std::vector<HostCounter>& now);

/// Reads those counters again and again. It has a thread of its own, since an adapter's counters come from its
/// firmware, which may hang.
class HostWatch {
 public:
  /// Returns once it has the first reading, or has waited too long for it.
  explicit HostWatch(const HostFiles& files, std::chrono::milliseconds interval = std::chrono::seconds(10));
  ~HostWatch();
  HostWatch(const HostWatch&) = delete;
  HostWatch& operator=(const HostWatch&) = delete;

  /// Has the counters read now, and waits for that for `patience` at most.
  void count_now(std::chrono::milliseconds patience);
  /// Sets the record's host counters from the latest reading.
  void report(RankTelemetry& record) const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;  ///< the thread holds it too, since it may outlive this object
};

}  // namespace gpuaccept::telemetry
