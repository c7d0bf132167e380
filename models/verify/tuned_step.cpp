// Tuning picks algorithms by their speed alone, and the self-test's small cases never meet most of them.
#include <algorithm>
#include <deque>
#include <utility>

#include "models/graph/op_traits.hpp"
#include "models/verify/checks.hpp"
#include "models/verify/step_trace.hpp"

namespace gpuaccept::models {
namespace {

using Sketches = std::vector<std::vector<float>>;

/// Where an op that a library runs leaves its real numbers. Empty for our own kernels, which have only one algorithm.
std::vector<Region> library_results(const Op& op) {
  if (const auto* product = std::get_if<Matmul>(&op)) {
    const Matrix& out = product->out;
    std::vector<Region> results{{out.data, product->n, product->m, out.row_stride, product->batches, out.batch_stride}};
    if (product->a_sums) results.push_back({product->a_sums});
    return results;
  }
  std::vector<Region> results;
  if (std::holds_alternative<Convolution>(op) || std::holds_alternative<Attention>(op) ||
      std::holds_alternative<AttentionBackward>(op)) {
    for (const Tensor& tensor : traits_of(op).writes) results.push_back({tensor});
  }
  return results;
}

/// Where there is no deterministic algorithm, as for flash attention on an A100, the library's first choice serves.
Kernel plain_kernel(const Op& op, const Addresses& addresses, Backend& plain, Backend& tuned) {
  try {
    return plain.prepare(op, addresses);
  } catch (const Unsupported&) {
    Tuning choices = std::exchange(tuned.tuning(), {});
    Kernel first_choice = tuned.prepare(op, addresses);
    tuned.tuning() = std::move(choices);
    return first_choice;
  }
}

/// Some results are rightly all zeros, such as a query's gradient in a sequence of one.
double sketch_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  return actual == expected ? 0 : vector_error(actual, expected);
}

}  // namespace

Discrepancy check_tuned_step(const ProgramSpec& spec, Executor& executor, Backend& plain) {
  Backend& device = executor.backend();
  const Graph& graph = executor.program().graph;
  const Addresses& addresses = executor.addresses();
  const auto sketch = [&](const std::vector<Region>& regions) {
    Sketches sketches;
    sketches.reserve(regions.size());
    for (const Region& region : regions)
      sketches.push_back(device.instruments().sketch(addresses.of(region.tensor), region));
    return sketches;
  };
  // Each is taken as soon as it is written, since a sharded step uses its memory again.
  const auto sketch_gradients = [&](const Op& op, Sketches& by_parameter) {
    const std::vector<Tensor> writes = traits_of(op).writes;
    for (std::size_t i = 0; i < graph.parameters.size(); ++i) {
      const Tensor& gradient = graph.parameters[i].written_gradient;
      if (std::ranges::count(writes, gradient.buffer, &Tensor::buffer) > 0)
        by_parameter[i] = sketch({{gradient}}).front();
    }
  };
  Sketches tuned_gradients(graph.parameters.size());
  Sketches plain_gradients(graph.parameters.size());
  std::deque<Kernel> kernels;  // each must outlive its run

  executor.reset(spec.seed, false, 1);
  for (const Op& op : graph.ops) {
    device.launch(Lane::compute, kernels.emplace_back(device.prepare(op, addresses)));
    sketch_gradients(op, tuned_gradients);
  }
  const std::vector<float> tuned_loss = executor.read(graph.loss);

  // The same step again, in which each library op runs both ways on the same inputs, so that no layer's rounding is
  // charged to the next. The plain result is written last, which makes the whole a plain step. No such op works in
  // place.
  // Both sides round, and a full model's sums are long. But 3% is eight times bf16's rounding, so more is never chance.
  // FP8's fast sums keep about 14 bits, and lose a percent or two more.
  const bool fp8 = spec.precision == Precision::fp8;
  const double tolerance = std::min(2 * op_tolerance(spec.precision), fp8 ? 0.08 : 0.03);
  Discrepancy worst;

  executor.reset(spec.seed, false, 1);
  for (std::size_t position = 0; position < graph.ops.size(); ++position) {
    const Op& op = graph.ops[position];
    device.launch(Lane::compute, kernels.emplace_back(device.prepare(op, addresses)));
    const std::vector<Region> results = library_results(op);
    const Sketches actual = sketch(results);
    if (!results.empty())
      device.launch(Lane::compute, kernels.emplace_back(plain_kernel(op, addresses, plain, device)));
    const Sketches expected = sketch(results);
    sketch_gradients(op, plain_gradients);
    for (std::size_t i = 0; i < results.size(); ++i) {
      worst.keep_worse(
          {"the result of " + describe_op(graph, op, position), sketch_error(actual[i], expected[i]), tolerance});
    }
  }
  if (!worst.acceptable()) return worst;  // it names the cause, where the gradients would show only the effects

  constexpr double loss_tolerance = 0.1;
  worst.keep_worse({"the loss", sketch_error(tuned_loss, executor.read(graph.loss)), loss_tolerance});
  if (!spec.model.gradient_tolerance || fp8) return worst;  // in FP8, one changed bit changes many roundings
  for (std::size_t i = 0; i < graph.parameters.size(); ++i) {
    worst.keep_worse({"the gradient of " + graph.parameters[i].name,
                      sketch_error(tuned_gradients[i], plain_gradients[i]), *spec.model.gradient_tolerance});
  }
  return worst;
}

}  // namespace gpuaccept::models
