#include <algorithm>
#include <cmath>
#include <cstdio>

#include "bench/energy/profiler.hpp"
#include "bench/training/agreement.hpp"

namespace gpuaccept::energy {

void train_for_profile(const runtime::Device& device, const training::ResolvedWorkload& workload,
                       const training::Timing& timing, int descriptor) {
  models::Backend& backend = *device.backend;
  models::ProgramSpec spec = workload.spec;
  if (const std::string refusal = training::flash_attention_refusal(spec, backend); !refusal.empty()) {
    std::fprintf(stderr, "gpuaccept: warning: this profile is of unfused attention, because %s\n", refusal.c_str());
    spec.fused_attention = false;
  }
  training::require_fit(spec, {"the device", backend.free_bytes(), backend.free_bytes()});
  models::Executor executor(backend, models::build_program(spec));
  const auto reset = [&] { executor.reset(spec.seed, workload.record.fixed_batch, 1); };
  executor.prepare();
  const auto start_of_tuning = runtime::Clock::now();
  executor.tune([&] { return runtime::seconds_since(start_of_tuning) < training::most_tuning_seconds; });
  executor.prepare();

  training::StepTimer timer(device, executor.addresses().of<float>(executor.program().graph.loss));
  const auto train = [&](const std::function<void()>& step, std::int64_t steps) {
    constexpr std::int64_t steps_between_resets = 1000;  // as in a run, so that the weights stay realistic
    for (std::int64_t done = 0; done < steps; done += steps_between_resets) {
      std::vector<training::StepSample> samples(std::min(steps_between_resets, steps - done));
      reset();
      timer.run(step, samples, [](std::size_t /*finished*/) {});
      if (!std::isfinite(samples.back().loss)) throw std::runtime_error("the loss is not finite");
    }
  };
  train(executor.step_launcher({}), 1);
  const std::function<void()> step = backend.record(executor.step_launcher({}));
  train(step, timing.warmup_steps);

  // A fixed amount of work, so that runs at different clocks can be compared.
  const std::int64_t steps = timing.active_steps.value_or(spec.shape.tiny ? 100 : 500);
  const runtime::Clock::time_point start = runtime::Clock::now();
  train(step, steps);
  note_work(descriptor, start, steps * spec.shape.batch);
}

}  // namespace gpuaccept::energy
