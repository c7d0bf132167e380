#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "bench/telemetry/host_counters.hpp"
#include "bench/telemetry/kernel_watch.hpp"
#include "bench/telemetry/nccl_capture.hpp"
#include "bench/telemetry/sampler.hpp"
#include "reporting/results/results.hpp"
#include "reporting/results/wire.hpp"

namespace gpuaccept::telemetry {

struct RankEvidence {
  RankTelemetry telemetry;
  std::vector<Finding> kernel_findings;

  static constexpr void fields(auto& field) { field.others(&RankEvidence::telemetry, &RankEvidence::kernel_findings); }
};

/// Sets `results.telemetry` and `results.findings` from each rank's RankEvidence on the wire; `results.ranks` must be
/// set. A rank whose bytes are missing or cut short gets a record that says so. NCCL's logs are diagnosed together, so
/// that victims are not blamed.
void merge_into(Results& results, const std::vector<std::string>& bytes_by_rank);

struct MonitorOptions {
  Sampling sampling;
  std::filesystem::path root = "/";  ///< under which dev/kmsg, sys and etc/nccl.conf are read
  int console = 1;                   ///< the descriptor for the NCCL lines that the user asked for on standard output
  bool watches_host = false;         ///< one rank of each host reads the host's own counters
};

/// Everything that one rank watches during a run: its GPU, its host's counters, the kernel log and NCCL's log.
///
///   RankMonitor monitor({uuid, pci_address}, origin);       // before NCCL starts
///   ...
///   merge_into(results, gather(to_wire(monitor.stop())));  // on the rank that writes the results
///
/// What cannot be watched is recorded as missing; nothing here fails a run by throwing.
class RankMonitor {
 public:
  /// `origin` is the zero of the run's clock.
  RankMonitor(const GpuAddress& gpu, std::chrono::steady_clock::time_point origin, const MonitorOptions& options = {});

  /// Any thread may call it, also at once or again. A hung driver holds it up for about `patience` at most.
  RankEvidence stop(std::chrono::milliseconds patience = std::chrono::seconds(5)) {
    if (host_) host_->count_now(patience / 4);
    return with_logs(sampler_.stop(patience));
  }
  /// The same, while it goes on watching.
  RankEvidence so_far() { return with_logs(sampler_.so_far()); }
  /// See NcclCapture.
  Connections take_connections() { return nccl_.take_connections(); }
  void expect_nccl_errors(bool expected) { nccl_.expect_errors(expected); }

  /// See SampleSeries.
  void count_now(std::chrono::milliseconds patience) {
    sampler_.count_now(patience);
    if (host_) host_->count_now(patience);
  }
  void begin_stage() { sampler_.begin_stage(); }

 private:
  RankEvidence with_logs(RankTelemetry sampled);

  std::vector<NetworkPort> ports_;
  NcclCapture nccl_;  // before the sampler, whose NVML reads the environment that this changes
  KernelWatch kernel_;
  Sampler sampler_;
  std::optional<HostWatch> host_;
};

}  // namespace gpuaccept::telemetry
