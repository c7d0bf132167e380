#include "bench/telemetry/rank_monitor.hpp"

#include "bench/telemetry/kernel_watch.hpp"
#include "bench/telemetry/nccl_capture.hpp"
#include "bench/telemetry/network_ports.hpp"

namespace gpuaccept::telemetry {

struct RankMonitor::Watchers {
  Watchers(const GpuAddress& gpu, std::chrono::steady_clock::time_point origin, const MonitorOptions& options)
      : ports(network_ports(options.root)),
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
  if (!watchers_) return {{.problem = "the rank has no GPU"}};
  RankEvidence evidence{watchers_->sampler.stop(patience), watchers_->kernel.findings()};
  evidence.telemetry.kernel_log_read = watchers_->kernel.readable();
  evidence.telemetry.ports = watchers_->ports;
  watchers_->nccl.report(evidence.telemetry);
  return evidence;
}

}  // namespace gpuaccept::telemetry
