#pragma once

#include "reporting/results/results.hpp"

namespace gpuaccept::testing {

/// Gives a run the telemetry of healthy H100s on InfiniBand: ten samples a second for its first minute.
inline Results with_healthy_telemetry(Results results) {
  const GpuCounters counters{3, 0, 1, 0, 0, 0, 7, 18, 2, 2, 2};
  for (const Rank& rank : results.ranks) {
    RankTelemetry telemetry{
        .before = counters,
        .after = counters,
        .xid_events_watched = true,
        .nvls_capable = true,
        .transport = {.network = "IB", .started = true, .rdma = true, .gpu_direct = true, .nvls = true}};
    for (int tick = 0; tick < 600; ++tick) {
      telemetry.samples.push_back({.start_seconds = tick / 10.0,
                                   .end_seconds = tick / 10.0,
                                   .slowdown_reasons = 0x4,
                                   .utilization = 0.99F,
                                   .temperature_c = 60,
                                   .memory_used_bytes = 1'000'000});
    }
    if (rank.local_rank == 0) telemetry.ports = {{"mlx5_0:1", true, true, 400}};
    results.telemetry.push_back(telemetry);
  }
  return results;
}

}  // namespace gpuaccept::testing
