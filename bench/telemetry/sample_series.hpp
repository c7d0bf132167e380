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
  /// Keeps a few samples of what has come so far, which later ones will not thin any further.
  void begin_stage();
  std::vector<GpuSample> samples() const;

 private:
  std::size_t most_samples_;  ///< even
  int readings_per_sample_ = 1;
  std::vector<GpuSample> earlier_stages_;
  std::vector<GpuSample> samples_;
};

/// Combines neighbours in pairs until no more than `most_samples` are left.
void thin(std::vector<GpuSample>& samples, std::size_t most_samples);

}  // namespace gpuaccept::telemetry
