#include "bench/speed/bare_steps.hpp"

#include <ctime>

#include "bench/training/agreement.hpp"

namespace gpuaccept::speed {

BareSteps::BareSteps(runtime::Job& job, const runtime::Device& device, training::ResolvedWorkload& workload,
                     const training::MemoryBudget& budget)
    : job_(job) {
  training::plan_step(job, device, workload, budget, executor_);
  job.together([&] { timer_.emplace(device, executor_->addresses().of<float>(program().graph.loss)); });
  // A first step op by op: NCCL connects, and libraries load code, in ways that capture forbids.
  reset(true);
  time(executor_->step_launcher(device.sum_over_ranks()), 1);
  step_together_ = device.backend->record(executor_->step_launcher(device.sum_over_ranks()));
  step_alone_ = device.backend->record(executor_->step_launcher({}));
}

void BareSteps::reset(bool together) { executor_->reset(job_.rank(), false, together ? job_.size() : 1); }

Round BareSteps::run(bool together, std::int64_t steps) {
  reset(together);
  return time(together ? step_together_ : step_alone_, steps);
}

Round BareSteps::time(const std::function<void()>& launch_step, std::int64_t steps) {
  std::vector<training::StepSample> samples(steps);
  job_.control().barrier();
  const std::clock_t started = std::clock();
  job_.before_unwinding(
      [&] { timer_->run(launch_step, samples, [&](std::size_t /*finished*/) { job_.note_progress(); }); });
  const double cpu_seconds = static_cast<double>(std::clock() - started) / CLOCKS_PER_SEC;
  double seconds = 0;
  for (const training::StepSample& sample : samples) seconds += sample.seconds;
  const auto slowest_mean = [&](double total) { return job_.control().largest(total) / static_cast<double>(steps); };
  return {slowest_mean(seconds), slowest_mean(cpu_seconds), samples.back().loss};
}

}  // namespace gpuaccept::speed
