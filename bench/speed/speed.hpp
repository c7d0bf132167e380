#pragma once

#include <optional>

#include "bench/runtime/device.hpp"
#include "bench/runtime/job.hpp"
#include "bench/training/step_timer.hpp"
#include "bench/training/workload.hpp"

namespace gpuaccept::speed {

/// The means over one round's steps, on the slowest rank.
struct Round {
  double step_seconds = 0;
  double step_cpu_seconds = 0;  ///< of all the process's threads
  double last_loss = 0;         ///< this rank's
};

/// The step that `run` times, with no probes, telemetry or records around it. Every rank makes each call together.
class BareSteps {
 public:
  /// It notes in `workload` which form of attention runs.
  BareSteps(runtime::Job& job, const runtime::Device& device, training::ResolvedWorkload& workload,
            const training::MemoryBudget& budget);

  /// With `together`, the steps all-reduce.
  Round run(bool together, std::int64_t steps);
  const models::Program& program() const { return executor_->program(); }

 private:
  Round time(const std::function<void()>& launch_step, std::int64_t steps);
  void reset(bool together);

  runtime::Job& job_;
  std::optional<models::Executor> executor_;
  std::optional<training::StepTimer> timer_;
  std::function<void()> step_together_, step_alone_;
};

/// The best that plain loops reach on the slowest rank's device. No step can be faster.
struct Ceilings {
  double gemm_flops_per_second = 0;          ///< in the step's precision
  double copy_bytes_per_second = 0;          ///< read and written
  std::optional<double> all_reduce_seconds;  ///< of all the gradients in one call; none on one rank
  std::optional<double> all_reduce_bus_bytes_per_second;
};

/// Every rank calls this together.
Ceilings measure_ceilings(runtime::Job& job, const runtime::Device& device, bool on_gpu,
                          const models::ProgramSpec& spec, const models::Tensor& gradients);

}  // namespace gpuaccept::speed
