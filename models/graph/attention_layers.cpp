// Causal attention, as one op or as batched products around a softmax.
#include <cmath>

#include "models/graph/builder.hpp"

namespace gpuaccept::models {

Value Builder::causal_attention(const Value& qkv, Index heads) {
  const AttentionShape shape{qkv.size, qkv.batch, heads, qkv.width / 3 / heads};
  const Value y{activations(qkv.tensor.count / 3), qkv.batch, qkv.size, qkv.width / 3};
  if (fused_attention_) {
    emit_fused_attention(shape, qkv, y);
  } else {
    emit_unfused_attention(shape, qkv, y);
  }
  return y;
}

void Builder::emit_fused_attention(const AttentionShape& shape, const Value& qkv, const Value& y) {
  const Tensor log_sum_exp = floats(shape.batch * shape.heads * shape.positions);
  emit(Attention{shape, qkv.tensor, y.tensor, log_sum_exp});

  tape_.emplace_back([=, this] {
    const Tensor dqkv = activations(qkv.tensor.count);
    emit(AttentionBackward{shape, qkv.tensor, y.tensor, log_sum_exp, take_gradient(y), dqkv});
    add_gradient(qkv, dqkv);
  });
}

// With the position outermost, all heads of all samples lie one stride apart. So each product is a single strided
// batch that works in place on the packed projections, and nothing is transposed or unpacked.
void Builder::emit_unfused_attention(const AttentionShape& shape, const Value& qkv, const Value& y) {
  const Index matrices = shape.batch * shape.heads;
  const Index positions = shape.positions;
  const Index width = shape.head_width;
  const Index stride = round_up(positions, pack_width);
  const float scale = 1 / std::sqrt(static_cast<float>(width));

  enum Part : std::uint8_t { query, key, value };
  const auto part = [=](const Tensor& packed, Part which) {
    return Matrix{packed.from(which * width), matrices * 3 * width, 3 * width};
  };
  const auto per_head = [=](const Tensor& tensor) { return Matrix{tensor, matrices * width, width}; };
  const auto new_squares = [=, this] {
    return Matrix{activations(matrices * positions * stride), stride, positions * stride};
  };
  const auto compare = [=, this](const Matrix& a, const Matrix& b, const Matrix& squares, float alpha) {
    emit(Matmul{graph_.precision, positions, positions, width, matrices, alpha, a, b.transpose(), squares});
  };
  const auto mix = [=, this](const Matrix& squares, const Matrix& b, const Matrix& out, float alpha) {
    emit(Matmul{graph_.precision, positions, width, positions, matrices, alpha, squares, b, out});
  };

  const Matrix scores = new_squares();
  const Matrix weights = new_squares();
  compare(part(qkv.tensor, query), part(qkv.tensor, key), scores, scale);
  emit(CausalSoftmax{matrices, positions, stride, scores.data, weights.data});
  mix(weights, part(qkv.tensor, value), per_head(y.tensor), 1);

  tape_.emplace_back([=, this] {
    const Matrix dy = per_head(take_gradient(y));
    const Tensor dqkv = activations(qkv.tensor.count);
    const Matrix dweights = new_squares();
    const Matrix dscores = new_squares();
    compare(dy, part(qkv.tensor, value), dweights, 1);
    mix(weights.transpose(), dy, part(dqkv, value), 1);
    emit(CausalSoftmaxBackward{matrices, positions, stride, weights.data, dweights.data, dscores.data});
    mix(dscores, part(qkv.tensor, key), part(dqkv, query), scale);
    mix(dscores.transpose(), part(qkv.tensor, query), part(dqkv, key), scale);
    add_gradient(qkv, dqkv);
  });
}

}  // namespace gpuaccept::models
