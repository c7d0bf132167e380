#include "bench/telemetry/rank_monitor.hpp"

#include "bench/telemetry/host_files.hpp"
#include "bench/telemetry/kernel_watch.hpp"
#include "bench/telemetry/nccl_capture.hpp"

namespace gpuaccept::telemetry {

struct RankMonitor::Watchers {
  Watchers(const GpuAddress& gpu, std::chrono::steady_clock::time_point origin, const MonitorOptions& options)
      : ports(HostFiles(options.root).network_ports()),
        nccl(options.root, options.console),
        kernel(options.root / "dev/kmsg", gpu.pci_address),
        sampler(gpu, origin, options.sampling) {}

  std::vector<NetworkPort> ports;
  NcclCapture nccl;  // before the sampler, whose NVML reads the environment that this changes
  KernelWatch kernel;
  Sampler sampler;
};

RankMonitor::RankMonitor(const GpuAddress& gpu, std::chrono::steady_clock::time_point origin,
                         const MonitorOptions& options)
    : watchers_(gpu.empty() ? nullptr : std::make_unique<Watchers>(gpu, origin, options)) {}

RankMonitor::~RankMonitor() = default;

RankEvidence RankMonitor::stop(std::chrono::milliseconds patience) {
  return watchers_ ? with_logs(watchers_->sampler.stop(patience)) : so_far();
}

RankEvidence RankMonitor::so_far() {
  return watchers_ ? with_logs(watchers_->sampler.so_far()) : RankEvidence{{.problem = "the rank has no GPU"}};
}

void RankMonitor::begin_stage() {
  if (watchers_) watchers_->sampler.begin_stage();
}

RankEvidence RankMonitor::with_logs(RankTelemetry sampled) {
  RankEvidence evidence{std::move(sampled), watchers_->kernel.findings()};
  evidence.telemetry.kernel_log_read = watchers_->kernel.readable();
  evidence.telemetry.ports = watchers_->ports;
  watchers_->nccl.report(evidence.telemetry);
  return evidence;
}

}  // namespace gpuaccept::telemetry
