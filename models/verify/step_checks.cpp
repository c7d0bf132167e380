#include "models/verify/checks.hpp"

namespace gpuaccept::models {
namespace {

struct Trace {
  std::vector<float> losses;
  std::vector<float> first_gradients;  ///< unscaled, in the order of the model's parameters
  std::vector<float> last_weights;
};

Trace train(Executor& executor, const std::function<void()>& launch_step, int steps, int rank, int ranks) {
  const Graph& graph = executor.program().graph;
  Trace trace;
  executor.reset(rank, false, ranks);
  for (int step = 0; step < steps; ++step) {
    launch_step();
    trace.losses.push_back(executor.read(graph.loss)[0]);
    if (step > 0) continue;
    for (const Parameter& parameter : graph.parameters) {
      for (const float value : executor.read(executor.program().applied_gradient(parameter))) {
        trace.first_gradients.push_back(value / graph.loss_scale);
      }
    }
  }
  trace.last_weights = executor.read(executor.program().weights);
  return trace;
}

/// Rounding tips ReLUs, and batch norm over a few samples magnifies that, so in few bits a whole model's gradient is
/// far less exact than any one op. A wrong layout or a missing term still gives an error of 1 or more.
double gradient_tolerance(Precision precision) {
  if (precision == Precision::fp32) return 0.05;
  return precision == Precision::bf16 ? 0.7 : 0.35;
}

}  // namespace

Discrepancy check_training(const ProgramSpec& spec, Backend& device, Backend& reference, const SumOverRanks& device_sum,
                           const SumOverRanks& reference_sum, int rank, int ranks) {
  const auto trace_on = [&](Backend& backend, const ProgramSpec& its_spec, const SumOverRanks& sum) {
    Executor executor(backend, build_program(its_spec));
    executor.prepare();
    std::function<void()> launch = executor.step_launcher(sum);
    int launched = 0;
    const auto as_in_a_run = [&] {
      if (launched++ == 1) launch = backend.record(launch);
      launch();
    };
    return train(executor, as_in_a_run, 3, rank, ranks);
  };
  ProgramSpec reference_spec = spec;
  reference_spec.precision = Precision::fp32;
  reference_spec.bucket_type = DType::f32;
  reference_spec.reserve_workspace = false;
  const Trace actual = trace_on(device, spec, device_sum);
  const Trace expected = trace_on(reference, reference_spec, reference_sum);

  const double loss_tolerance = spec.precision == Precision::fp32 ? 1e-3 : 2e-2;
  Discrepancy worst{"loss", largest_error(actual.losses, expected.losses), loss_tolerance};
  worst.keep_worse({"gradients", vector_error(actual.first_gradients, expected.first_gradients),
                    gradient_tolerance(spec.precision)});
  return worst;
}

Discrepancy check_replay(const ProgramSpec& spec, Backend& device) {
  constexpr int steps = 3;
  constexpr double tolerance = 1e-6;
  Executor executor(device, build_program(spec));
  executor.prepare();
  const std::function<void()> launch_step = executor.step_launcher({});
  const Trace eager = train(executor, launch_step, steps, 0, 1);
  const Trace replayed = train(executor, device.record(launch_step), steps, 0, 1);

  Discrepancy worst{"loss", largest_error(replayed.losses, eager.losses), tolerance};
  worst.keep_worse({"weights", vector_error(replayed.last_weights, eager.last_weights), tolerance});
  return worst;
}

}  // namespace gpuaccept::models
