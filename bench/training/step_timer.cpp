#include "bench/training/step_timer.hpp"

namespace gpuaccept::training {

StepTimer::StepTimer(const runtime::Device& device, const float* loss_on_device)
    : device_(device),
      loss_on_device_(loss_on_device),
      losses_(device.backend->allocate_staging(steps_in_flight * sizeof(float))) {
  for (auto& boundary : boundaries_) boundary = device.backend->make_event(true);
}

void StepTimer::run(const std::function<void()>& launch_step, std::span<StepSample> samples,
                    const std::function<void()>& stepped) {
  start_of(0).signal(models::Lane::compute);
  for (std::size_t step = 0; step < samples.size() + steps_in_flight; ++step) {
    if (step >= steps_in_flight) {
      const std::size_t oldest = step - steps_in_flight;
      device_.wait_for(start_of(oldest + 1));
      samples[oldest] = {static_cast<float>(start_of(oldest + 1).seconds_since(start_of(oldest))), *loss_of(oldest)};
    }
    if (step < samples.size()) {
      launch_step();
      device_.backend->download_later(loss_of(step), loss_on_device_, sizeof(float));
      start_of(step + 1).signal(models::Lane::compute);
      stepped();
    }
  }
}

}  // namespace gpuaccept::training
