#include <cmath>
#include <numeric>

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
double whole_gradient_tolerance(Precision precision) {
  switch (precision) {
    case Precision::fp32:
      return 0.05;
    case Precision::tf32:
    case Precision::fp16:
      return 0.35;
    case Precision::bf16:
    case Precision::fp8:
      return 0.7;
  }
  __builtin_unreachable();
}

double length_of(const std::vector<float>& vector) {
  return std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
}

Discrepancy compare_gradients(const ProgramSpec& spec, const std::vector<float>& actual,
                              const std::vector<float>& expected) {
  Discrepancy worst{"gradients", vector_error(actual, expected), whole_gradient_tolerance(spec.precision)};
  // Rounding turns the gradient, but hardly changes its length. So this finds a wrong scale that the above forgives.
  constexpr double length_tolerance = 0.15;
  worst.keep_worse(
      {"the length of the gradients", std::abs(length_of(actual) / length_of(expected) - 1), length_tolerance});
  if (!spec.model.gradient_tolerance || spec.precision == Precision::fp8) return worst;
  const Program program = build_program(spec);
  Index first = 0;
  for (const Parameter& parameter : program.graph.parameters) {
    const Index count = program.applied_gradient(parameter).count;
    if (count == 0) continue;
    const auto part = [&](std::span<const float> all) { return all.subspan(first, count); };
    worst.keep_worse({"the gradient of " + parameter.name, vector_error(part(actual), part(expected)),
                      *spec.model.gradient_tolerance});
    first += count;
  }
  return worst;
}

}  // namespace

Discrepancy check_training(const ProgramSpec& spec, Backend& device, Backend& reference, const Communicate& device_link,
                           const Communicate& reference_link, int rank, int ranks) {
  const auto trace_on = [&](Backend& backend, const ProgramSpec& its_spec, const Communicate& link) {
    Executor executor(backend, build_program(its_spec));
    executor.prepare();
    std::function<void()> launch = executor.step_launcher(link);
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
  const Trace actual = trace_on(device, spec, device_link);
  const Trace expected = trace_on(reference, reference_spec, reference_link);

  const double loss_tolerance = traits_of(spec.precision).tensor_cores ? 2e-2 : 1e-3;
  Discrepancy worst{"loss", largest_error(actual.losses, expected.losses), loss_tolerance};
  worst.keep_worse(compare_gradients(spec, actual.first_gradients, expected.first_gradients));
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
