#include <algorithm>
#include <cmath>
#include <limits>

#include "models/verify/case_run.hpp"
#include "models/verify/checks.hpp"

namespace gpuaccept::models {
namespace {

constexpr double not_a_number_error = std::numeric_limits<double>::infinity();

void feed_exact_values(CaseRun& run) {
  std::uint64_t key = 0;
  for (const CaseGraph::Input& input : run.graph().inputs) run.write(input.tensor, exact_values(input, ++key));
}

double objective(CaseRun& run) {
  run.run();
  if (run.graph().graph.loss) return run.read(run.graph().graph.loss)[0];
  double sum = 0;
  for (const CaseGraph::Seed& seed : run.graph().seeds) {
    const std::vector<float> y = run.read(seed.y.tensor);
    const std::vector<float> dy = run.read(seed.dy);
    for (Index i = 0; i < std::ssize(y); ++i) {
      if (i % seed.y.row_stride() < seed.y.width) sum += static_cast<double>(y[i]) * dy[i];
    }
  }
  return sum;
}

/// Slopes at some of an input's elements, against the same elements of its computed gradient.
double slope_error(CaseRun& run, const CaseGraph::Output& output) {
  constexpr int samples = 12;
  run.run();
  const std::vector<float> gradient = run.read(output.tensor);
  std::vector<float> values = run.read(output.gradient_of);
  std::vector<float> computed;
  std::vector<float> measured;
  for (int sample = 0; sample < samples; ++sample) {
    const Index at = sample == 0 ? std::ssize(values) - 1 : random_below(1, sample, static_cast<int>(values.size()));
    const float original = values[at];
    const auto objective_at = [&](float value) {
      values[at] = value;
      run.write(output.gradient_of, values);
      return objective(run);
    };
    // A large nudge may cross a ReLU's corner, and a small one may drown in rounding. A wrong gradient fits none.
    double nearest = std::numeric_limits<double>::infinity();
    for (const float nudge : {0x1p-7F, 0x1p-10F, 0x1p-13F}) {
      const double slope = (objective_at(original + nudge) - objective_at(original - nudge)) / (2 * nudge);
      if (std::abs(slope - gradient[at]) < std::abs(nearest - gradient[at])) nearest = slope;
    }
    values[at] = original;
    computed.push_back(gradient[at]);
    measured.push_back(static_cast<float>(nearest));
  }
  run.write(output.gradient_of, values);
  // The largest element sets the scale, in case all those sampled are near zero.
  const float largest = *std::ranges::max_element(gradient, {}, [](float value) { return std::abs(value); });
  computed.push_back(largest);
  measured.push_back(largest);
  return largest_error(computed, measured);
}

}  // namespace

// Several roundings of each type's last place: bf16 keeps 8 bits, and fp16 and TF32 keep 11. fp32's allows for
// Winograd and FFT convolutions.
double op_tolerance(Precision precision) {
  switch (precision) {
    case Precision::fp32:
      return 5e-4;
    case Precision::tf32:
    case Precision::fp16:
      return 8e-3;
    case Precision::bf16:
    case Precision::fp8:
      return 4e-2;
  }
  __builtin_unreachable();
}

double largest_error(std::span<const float> actual, std::span<const float> expected) {
  double difference = 0;
  double size = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(expected[i])) continue;
    if (!std::isfinite(actual[i])) return not_a_number_error;
    difference = std::max<double>(difference, std::abs(actual[i] - expected[i]));
    size = std::max<double>(size, std::abs(expected[i]));
  }
  return size > 0 ? difference / size : not_a_number_error;
}

double vector_error(std::span<const float> actual, std::span<const float> expected) {
  double difference = 0;
  double size = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    difference += std::pow(static_cast<double>(actual[i]) - expected[i], 2);
    size += std::pow(static_cast<double>(expected[i]), 2);
  }
  return std::isfinite(difference) && size > 0 ? std::sqrt(difference / size) : not_a_number_error;
}

Discrepancy check_op(const OpCase& op_case, Precision precision, Backend& device, Backend& reference,
                     Index guard_bytes) {
  CaseRun tested(device, op_case.build(precision), guard_bytes);
  CaseRun trusted(reference, op_case.build(Precision::fp32), guard_bytes);
  for (CaseRun* run : {&tested, &trusted}) {
    feed_exact_values(*run);
    run->run();
  }
  // E5M2 keeps three bits, and such a case rounds to them several times.
  constexpr double rounded_fp8_tolerance = 0.5;
  const bool rounded = precision == Precision::fp8 && op_case.in_fp8 == OpCase::InFp8::rounded;
  Discrepancy worst;
  for (std::size_t i = 0; i < tested.graph().outputs.size(); ++i) {
    const CaseGraph::Output& output = tested.graph().outputs[i];
    std::vector<float> actual = tested.read(output.tensor);
    if (output.gradient_of) {
      for (float& value : actual) value /= tested.graph().graph.loss_scale;
    }
    const std::vector<float> expected = trusted.read(trusted.graph().outputs[i].tensor);
    worst.keep_worse(
        {output.name, largest_error(actual, expected), rounded ? rounded_fp8_tolerance : op_tolerance(precision)});
  }
  if (!tested.guards_intact()) return {"guard bytes, which were overwritten", not_a_number_error};
  return worst;
}

Discrepancy check_gradients(const OpCase& op_case, Backend& backend) {
  constexpr double tolerance = 2e-2;
  CaseRun run(backend, op_case.build(Precision::fp32), 0);
  std::uint64_t key = 0;
  for (const CaseGraph::Input& input : run.graph().inputs) {
    // Not the exact values: their ties put max pooling on an edge, where it has no slope.
    std::vector<float> values(input.tensor.count);
    ++key;
    for (Index i = 0; i < input.tensor.count; ++i) values[i] = random_signed(key, i);
    run.write(input.tensor, values);
  }
  Discrepancy worst;
  for (const CaseGraph::Output& output : run.graph().outputs) {
    if (output.gradient_of) worst.keep_worse({output.name, slope_error(run, output), tolerance});
  }
  return worst;
}

}  // namespace gpuaccept::models
