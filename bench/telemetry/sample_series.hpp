#pragma once

#include <cstddef>
#include <vector>

#include "reporting/results/telemetry.hpp"

namespace gpuaccept::telemetry {

/// Readings in bounded memory. When it is full, neighbours are combined in pairs, so a run of any length is covered
/// evenly and keeps its means, its peaks and every slowdown reason.
class SampleSeries {
 public:
  explicit SampleSeries(std::size_t most_samples);

  void add(const GpuSample& reading);
  const std::vector<GpuSample>& samples() const { return samples_; }

 private:
  std::size_t most_samples_;  ///< even
  int readings_per_sample_ = 1;
  std::vector<GpuSample> samples_;
};

}  // namespace gpuaccept::telemetry
