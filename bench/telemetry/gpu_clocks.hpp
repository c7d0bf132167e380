#pragma once

#include <memory>
#include <vector>

#include "bench/telemetry/gpu_sensors.hpp"

namespace gpuaccept::telemetry {

/// Sets one GPU's SM clock, and puts it back when it is destroyed. Its calls throw InputError with the driver's reason.
class GpuClock {
 public:
  virtual ~GpuClock() = default;

  /// In MHz, from the highest.
  virtual std::vector<int> supported() = 0;
  virtual void set(int mhz) = 0;
};

std::unique_ptr<GpuClock> open_gpu_clock(const GpuAddress& gpu);

}  // namespace gpuaccept::telemetry
