#include "bench/training/step_timer.hpp"

namespace gpuaccept::training {

StepTimer::StepTimer(const runtime::Device& device, const float* loss_on_device)
    : device_(device),
      loss_on_device_(loss_on_device),
      losses_(device.backend->allocate_staging(steps_in_flight * sizeof(float))) {
  for (auto& boundary : boundaries_) boundary = device.backend->make_event(true);
}

void StepTimer::run(const std::function<void()>& launch_step, std::span<StepSample> samples,
                    const std::function<void(std::size_t)>& stepped) {
  std::size_t read = 0;
  const auto read_oldest = [&] {
    device_.wait_for(start_of(read + 1));
    samples[read] = {static_cast<float>(start_of(read + 1).seconds_since(start_of(read))), *loss_of(read)};
    stepped(++read);
  };
  start_of(0).signal(models::Lane::compute);
  for (std::size_t step = 0; step < samples.size(); ++step) {
    // A CPU has finished each step by now, and a slow one must show progress before it has done eight.
    while (read < step && (step - read == steps_in_flight || start_of(read + 1).happened())) read_oldest();
    launch_step();
    device_.backend->download_later(loss_of(step), loss_on_device_, sizeof(float));
    start_of(step + 1).signal(models::Lane::compute);
  }
  while (read < samples.size()) read_oldest();
}

}  // namespace gpuaccept::training
