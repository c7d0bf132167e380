// The layers of a convolutional network, each with its gradient rule.
#include <cmath>

#include "models/graph/builder.hpp"

namespace gpuaccept::models {
namespace {

Index output_count(const Window& window) {
  return window.batch * window.out_size() * window.out_size() * window.out_channels;
}

}  // namespace

Value Builder::convolution(const std::string& name, const Value& x, Index out_channels, Index kernel, Index stride) {
  using Pass = Convolution::Pass;
  const Window window{x.batch, x.size, x.width, out_channels, kernel, stride};
  // He's initialisation, by fan-out: a variance of 2 / fan.
  const InitialValues initial{.radius = std::sqrt(6.0F / static_cast<float>(out_channels * kernel * kernel)),
                              .padded_channels = x.width == image_channels};
  const Parameter filter = add_parameter(name + ".weight", out_channels * kernel * kernel * x.width, initial,
                                         Storage::narrow_weights_and_gradient);
  const Value y{activations(output_count(window)), x.batch, window.out_size(), out_channels};
  emit(Convolution{Pass::forward, window, graph_.precision, x.tensor, filter.working, y.tensor});

  tape_.emplace_back([=, this] {
    const Tensor dy = take_gradient(y);
    if (!x.is_data) {
      const Tensor dx = activations(x.tensor.count);
      emit(Convolution{Pass::input_gradient, window, graph_.precision, dx, filter.working, dy});
      add_gradient(x, dx);
    }
    emit(Convolution{Pass::filter_gradient, window, graph_.precision, x.tensor, filter.written_gradient, dy});
  });
  return y;
}

Value Builder::batch_norm(const std::string& name, const Value& x, const Fused& fused) {
  const Parameter scale = add_parameter(name + ".weight", x.width, {.centre = 1}, Storage::fp32);
  const Parameter shift = add_parameter(name + ".bias", x.width, {}, Storage::fp32);
  std::vector<float> running(x.width, 0.0F);
  running.resize(2 * x.width, 1.0F);
  const Value y{activations(x.tensor.count), x.batch, x.size, x.width};
  const BatchNorm forward{.rows = x.rows(),
                          .channels = x.width,
                          .x = x.tensor,
                          .scale = scale.working,
                          .shift = shift.working,
                          .residual = fused.add ? fused.add->tensor : Tensor{},
                          .y = y.tensor,
                          .relu_mask = fused.relu ? raw_bytes(x.tensor.count / pack_width) : Tensor{},
                          .statistics = floats(2 * x.width),
                          .running = add_constant(2 * x.width, [running] { return running; })};
  emit(forward);

  tape_.emplace_back([=, this] {
    const auto [dy, second_dy] = take_gradients(y);
    const BatchNormBackward backward{.rows = forward.rows,
                                     .channels = forward.channels,
                                     .x = x.tensor,
                                     .scale = scale.working,
                                     .statistics = forward.statistics,
                                     .relu_mask = forward.relu_mask,
                                     .dy = dy,
                                     .second_dy = second_dy,
                                     .dx = activations(x.tensor.count),
                                     .dscale = scale.gradient,
                                     .dshift = shift.gradient,
                                     .dresidual = fused.add ? activations(x.tensor.count) : Tensor{}};
    emit(backward);
    add_gradient(x, backward.dx);
    if (fused.add) add_gradient(*fused.add, backward.dresidual);
  });
  return y;
}

Value Builder::max_pool(const Value& x, Index kernel, Index stride) {
  const Window window{x.batch, x.size, x.width, x.width, kernel, stride};
  const Value y{activations(output_count(window)), x.batch, window.out_size(), x.width};
  const Tensor winner = raw_bytes(y.tensor.count);
  emit(MaxPool{window, x.tensor, y.tensor, winner});

  tape_.emplace_back([=, this] {
    const auto [dy, second_dy] = take_gradients(y);
    const Tensor dx = activations(x.tensor.count);
    emit(MaxPoolBackward{window, winner, dy, second_dy, dx});
    add_gradient(x, dx);
  });
  return y;
}

Value Builder::average_pool(const Value& x) {
  const Index pixels = x.size * x.size;
  const Value y{activations(x.batch * x.width), x.batch, 1, x.width};
  emit(AveragePool{false, x.batch, pixels, x.width, x.tensor, y.tensor});

  tape_.emplace_back([=, this] {
    const Tensor dx = activations(x.tensor.count);
    emit(AveragePool{true, x.batch, pixels, x.width, dx, take_gradient(y)});
    add_gradient(x, dx);
  });
  return y;
}

}  // namespace gpuaccept::models
