#pragma once

#include "bench/runtime/device.hpp"
#include "bench/runtime/job.hpp"

// What the probes and the benchmark's ceilings share.
namespace gpuaccept::probes {

struct Sampling {
  int warm_up = 0;  ///< samples that are not kept
  int samples = 0;
  int launches = 1;  ///< in each sample
};

/// For work whose rate is limited by power: a warm-up in which the clock settles, and then half a second of samples.
Sampling sustained_sampling(double launch_seconds);

/// A function that launches one sample.
std::function<void()> repeated(const Sampling& sampling, std::function<void()> launch);

/// Each sample's seconds. Everything is queued before anything is awaited, so the device never waits for the host.
std::vector<float> time_samples(runtime::Job& job, const runtime::Device& device, const Sampling& sampling,
                                const std::function<void()>& launch_sample);

/// The product of two square matrices of random numbers, by its fastest algorithm. Every rank makes one together.
class SquareProduct {
 public:
  SquareProduct(runtime::Job& job, const runtime::Device& device, models::Precision precision, models::Index side,
                models::Index workspace_bytes);

  void launch() const { backend_.launch(models::Lane::compute, kernel_); }
  /// Of the latest result.
  std::uint64_t checksum() const;
  models::Index flops() const { return 2 * op_.m * op_.n * op_.k; }
  const models::Matmul& op() const { return op_; }

 private:
  models::Backend& backend_;
  models::Matmul op_;
  std::vector<models::Memory> buffers_;
  models::Kernel kernel_;
};

}  // namespace gpuaccept::probes
