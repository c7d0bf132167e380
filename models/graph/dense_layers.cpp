// The layers that work on rows, each with its gradient rule.
#include <bit>
#include <cmath>
#include <stdexcept>

#include "models/graph/builder.hpp"

namespace gpuaccept::models {
namespace {

/// [positions, width]: sines in the even columns and cosines in the odd ones.
std::vector<float> sinusoids(Index positions, Index width) {
  std::vector<float> table(positions * width);
  for (Index column = 0; column < width; column += 2) {
    const double frequency = std::pow(10000.0, -static_cast<double>(column) / static_cast<double>(width));
    for (Index position = 0; position < positions; ++position) {
      const double angle = static_cast<double>(position) * frequency;
      table[position * width + column] = static_cast<float>(std::sin(angle));
      table[position * width + column + 1] = static_cast<float>(std::cos(angle));
    }
  }
  return table;
}

}  // namespace

Value Builder::embedding(const std::string& name, const Tensor& tokens, Index batch, Index vocabulary, Index width,
                         Positions positions) {
  const Index length = tokens.count / batch;
  const Parameter table =
      add_parameter(name + ".weight", vocabulary * width, {.radius = std::sqrt(3.0F)}, Storage::narrow_weights);
  const Value y{activations(tokens.count * width), batch, length, width};
  const Tensor added =
      positions == Positions::none ? Tensor{} : add_constant(length * width, [=] { return sinusoids(length, width); });
  emit(Embedding{batch, width, tokens, table.working, added, y.tensor});

  tape_.emplace_back([=, this] { emit(EmbeddingBackward{width, tokens, take_gradient(y), table.gradient}); });
  return y;
}

Value Builder::linear(const std::string& name, const Value& x, Index out_width, const Fused& fused) {
  if (fused.add && fused.relu) throw std::logic_error("a linear layer fuses a sum or a ReLU, not both");
  const Index rows = x.rows();
  const InitialValues initial{.radius = 1 / std::sqrt(static_cast<float>(x.width))};
  const Parameter weight = add_parameter(name + ".weight", out_width * x.width, initial,
                                         fused.router ? Storage::of_router : Storage::narrow_weights);
  const Parameter bias =
      fused.bias ? add_parameter(name + ".bias", out_width, initial, Storage::narrow_weights) : Parameter{};
  Value y{activations(rows * round_up(out_width, pack_width)), x.batch, x.size, out_width};
  if (fused.relu) y.relu_mask = raw_bytes(rows * mask_row_bits(out_width) / 8);

  const Matrix inputs{x.tensor, x.row_stride()};
  const Matrix weights{weight.working, x.width};  // [out_width, x.width]
  const Matmul product{.precision = graph_.precision,
                       .m = rows,
                       .n = out_width,
                       .k = x.width,
                       .a = inputs,
                       .b = weights.transpose(),
                       .out = {y.tensor, y.row_stride()},
                       .addend = fused.add ? fused.add->tensor : Tensor{},
                       .bias = bias.working,
                       .relu_mask = y.relu_mask};
  const GradientEmitter emit_gradients = emit_product(product, weight, fused.fp8 && !fused.router);

  tape_.emplace_back([=, this] {
    const Matrix dy{take_gradient(y), y.row_stride()};
    if (fused.add) add_gradient(*fused.add, dy.data);
    // What x's later consumers gave it is summed into this product, so no pass exists just to add gradients.
    const auto [earlier_dx, second_dx] = take_gradients(x);
    if (second_dx || (earlier_dx && x.relu_mask)) throw std::logic_error("a linear layer's input has too many uses");
    const Tensor dx = activations(x.tensor.count);
    add_gradient(x, dx);
    emit_gradients({.precision = graph_.precision,
                    .m = rows,
                    .n = x.width,
                    .k = out_width,
                    .a = dy,
                    .b = weights,
                    .out = {dx, x.row_stride()},
                    .addend = earlier_dx,
                    .gate_mask = x.relu_mask},
                   {.precision = graph_.precision,
                    .m = out_width,
                    .n = x.width,
                    .k = rows,
                    .a = dy.transpose(),
                    .b = inputs,
                    .out = {weight.gradient, x.width},
                    .a_sums = bias.gradient});
  });
  return y;
}

Value Builder::normalise(const std::string& name, const Value& x, bool centred) {
  const Parameter scale = add_parameter(name + ".weight", x.width, {.centre = 1}, Storage::fp32);
  const Parameter shift = centred ? add_parameter(name + ".bias", x.width, {}, Storage::fp32) : Parameter{};
  const Value y{activations(x.tensor.count), x.batch, x.size, x.width};
  const Tensor statistics = floats(2 * x.rows());
  emit(LayerNorm{x.rows(), x.width, x.tensor, scale.working, shift.working, y.tensor, statistics});

  tape_.emplace_back([=, this] {
    const Tensor dx = activations(x.tensor.count);
    const auto [residual_dx, second_dx] = take_gradients(x);
    if (second_dx) throw std::logic_error("a norm's input has too many uses");
    emit(LayerNormBackward{x.rows(), x.width, x.tensor, scale.working, statistics, take_gradient(y), dx, scale.gradient,
                           shift.gradient, residual_dx});
    add_gradient(x, dx);
  });
  return y;
}

Value Builder::swiglu(const Value& x) {
  const Value y{activations(x.tensor.count / 2), x.batch, x.size, x.width / 2};
  emit(SwiGlu{y.rows(), y.width, x.tensor, y.tensor});

  tape_.emplace_back([=, this] {
    const Tensor dx = activations(x.tensor.count);
    emit(SwiGluBackward{y.rows(), y.width, x.tensor, take_gradient(y), dx});
    add_gradient(x, dx);
  });
  return y;
}

void Builder::cross_entropy(const Value& logits, const Tensor& labels) {
  // The mean divides every gradient by the rows, which would push fp16 under its smallest numbers. Scaling by about the
  // rows undoes that for any batch. A fixed scale needs no vote on overflow, so buckets can still update one by one.
  const auto about_the_rows = static_cast<float>(std::bit_ceil(static_cast<std::uint64_t>(logits.rows())));
  if (storage_type(graph_.precision) == DType::f16) graph_.loss_scale = about_the_rows;
  gradient_size_ = graph_.loss_scale / about_the_rows;
  graph_.loss = graph_.add_tensor(DType::f32, 1, true);
  const Tensor dlogits = activations(logits.tensor.count);
  emit(CrossEntropy{logits.rows(), logits.width, logits.row_stride(), graph_.loss_scale, logits.tensor, labels,
                    floats(logits.rows()), graph_.loss, dlogits});
  add_gradient(logits, dlogits);
}

}  // namespace gpuaccept::models
