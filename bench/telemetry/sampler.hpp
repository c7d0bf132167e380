#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <vector>

#include "bench/telemetry/gpu_driver.hpp"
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

struct Sampling {
  std::chrono::milliseconds interval{100};
  std::size_t most_samples = 1024;  ///< 72 bytes each, on every rank, and all gathered on one
};

/// Reads one GPU on a thread of its own. Only that thread calls NVML, so a hung driver cannot hang the caller.
/// It does not throw for a missing driver or GPU: the record's `problem` says so.
class Sampler {
 public:
  /// Returns once the counters have been read, so that everything after it counts as part of the run.
  /// Times are in seconds since `origin`.
  Sampler(const GpuAddress& gpu, std::chrono::steady_clock::time_point origin, const Sampling& sampling = {});
  ~Sampler();
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;

  /// Takes a last sample and the counters, or gives up on those after `patience`. Any thread may call it, and again.
  RankTelemetry stop(std::chrono::milliseconds patience);
  /// What has been read so far, with counters that may be ten seconds old. It asks the driver nothing.
  RankTelemetry so_far() const;
  /// Has a sample taken now, and returns it. Nothing in it was read if that takes longer than `patience`.
  GpuSample sample_now(std::chrono::milliseconds patience);
  /// Has the error counters read now, and waits up to `patience` for that.
  void count_now(std::chrono::milliseconds patience);
  /// See SampleSeries.
  void begin_stage();

 private:
  class Shared;
  std::shared_ptr<Shared> shared_;  ///< the thread holds it too, since it may outlive this object
};

}  // namespace gpuaccept::telemetry
