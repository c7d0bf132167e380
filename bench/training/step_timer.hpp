#pragma once

#include <array>
#include <span>

#include "bench/runtime/device.hpp"

namespace gpuaccept::training {

struct StepSample {
  float seconds = 0;
  float loss = 0;
};

/// Times steps on the device's own clock. The host stays several steps ahead and reads each time late, so the device
/// never waits for it; and each step ends where the next begins, so no time goes uncounted.
class StepTimer {
 public:
  StepTimer(const runtime::Device& device, const float* loss_on_device);

  /// Runs one step for each sample, and allocates nothing. `stepped` is called as each sample is filled in, with their
  /// number so far.
  void run(const std::function<void()>& launch_step, std::span<StepSample> samples,
           const std::function<void(std::size_t)>& stepped);

 private:
  static constexpr std::size_t steps_in_flight = 8;
  models::Event& start_of(std::size_t step) { return *boundaries_[step % boundaries_.size()]; }
  float* loss_of(std::size_t step) {
    return static_cast<float*>(static_cast<void*>(losses_.get())) + step % steps_in_flight;
  }

  const runtime::Device& device_;
  const float* loss_on_device_;
  models::Memory losses_;
  std::array<std::unique_ptr<models::Event>, steps_in_flight + 1> boundaries_;
};

}  // namespace gpuaccept::training
