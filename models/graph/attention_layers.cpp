// Causal attention, as one op or as batched products around a softmax.
#include <cmath>

#include "models/graph/builder.hpp"

namespace gpuaccept::models {

namespace {

/// See Rotary::turns.
std::vector<float> rotary_turns(Index positions, Index width) {
  constexpr double longest_period = 500'000;  // Llama 3's
  std::vector<float> table(positions * width);
  for (Index column = 0; column < width; column += 2) {
    const double frequency = std::pow(longest_period, -static_cast<double>(column) / static_cast<double>(width));
    for (Index position = 0; position < positions; ++position) {
      const double angle = static_cast<double>(position) * frequency;
      table[position * width + column] = static_cast<float>(std::cos(angle));
      table[position * width + column + 1] = static_cast<float>(std::sin(angle));
    }
  }
  return table;
}

}  // namespace

Value Builder::causal_attention(const Value& qkv, Index heads) {
  return attend({qkv.size, qkv.batch, heads, qkv.width / 3 / heads}, qkv);
}

Value Builder::rotary_attention(const Value& packed, Index heads, Index kv_heads) {
  const AttentionShape shape{packed.size, packed.batch, heads, packed.width / (heads + 2 * kv_heads), kv_heads};
  if (rotary_turns_.count != shape.positions * shape.head_width) {
    rotary_turns_ = add_constant(shape.positions * shape.head_width,
                                 [=] { return rotary_turns(shape.positions, shape.head_width); });
  }
  const Value qkv{activations(packed.tensor.count), packed.batch, packed.size, packed.width};
  emit(Rotary{false, shape, rotary_turns_, packed.tensor, qkv.tensor});

  tape_.emplace_back([=, this, turns = rotary_turns_] {
    const Tensor dpacked = activations(packed.tensor.count);
    emit(Rotary{true, shape, turns, dpacked, take_gradient(qkv)});
    add_gradient(packed, dpacked);
  });
  return attend(shape, qkv);
}

Value Builder::head_norm(const std::string& name, const Value& packed, Index heads, Index kv_heads) {
  const AttentionShape shape{packed.size, packed.batch, heads, packed.width / (heads + 2 * kv_heads), kv_heads};
  const Parameter query = add_parameter(name + ".query_norm.weight", shape.head_width, {.centre = 1}, Storage::fp32);
  const Parameter key = add_parameter(name + ".key_norm.weight", shape.head_width, {.centre = 1}, Storage::fp32);
  const Value y{activations(packed.tensor.count), packed.batch, packed.size, packed.width};
  emit(HeadNorm{shape, packed.tensor, query.working, key.working, y.tensor});

  tape_.emplace_back([=, this] {
    const Tensor dx = activations(packed.tensor.count);
    emit(HeadNormBackward{shape, packed.tensor, query.working, key.working, take_gradient(y), dx, query.gradient,
                          key.gradient});
    add_gradient(packed, dx);
  });
  return y;
}

Value Builder::attend(const AttentionShape& shape, const Value& qkv) {
  const Index width = shape.heads * shape.head_width;
  const Value y{activations(shape.rows() * width), qkv.batch, qkv.size, width};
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
// batch that works in place on the packed projections, and nothing is transposed or unpacked. Where heads share their
// keys, a batch has one member of each group.
void Builder::emit_unfused_attention(const AttentionShape& shape, const Value& qkv, const Value& y) {
  const Index matrices = shape.batch * shape.kv_heads;
  const Index group = shape.group();
  const Index positions = shape.positions;
  const Index width = shape.head_width;
  const Index stride = round_up(positions, pack_width);
  const float scale = 1 / std::sqrt(static_cast<float>(width));

  using enum Projection;
  const auto part = [=](const Tensor& packed, Projection which, Index member = 0) {
    const HeadLayout layout = shape.layout_of(which);
    return Matrix{packed.from(layout.first + member * layout.stride), shape.batch * layout.heads * layout.stride,
                  layout.heads / shape.kv_heads * layout.stride};
  };
  const auto per_head = [=](const Tensor& tensor, Index member) {
    return Matrix{tensor.from(member * width), matrices * group * width, group * width};
  };
  const Index square_count = matrices * positions * stride;
  const auto squares = [=](const Tensor& all, Index member) {
    return Matrix{all.slice(member * square_count, square_count), stride, positions * stride};
  };
  const auto compare = [=, this](const Matrix& a, const Matrix& b, const Matrix& out, float alpha) {
    emit(Matmul{graph_.precision, positions, positions, width, matrices, alpha, a, b.transpose(), out});
  };
  const auto mix = [=, this](const Matrix& square, const Matrix& b, const Matrix& out, float alpha,
                             const Tensor& addend = {}) {
    emit(Matmul{graph_.precision, positions, width, positions, matrices, alpha, square, b, out, addend});
  };

  const Tensor scores = activations(group * square_count);
  const Tensor weights = activations(group * square_count);
  for (Index member = 0; member < group; ++member)
    compare(part(qkv.tensor, query, member), part(qkv.tensor, key), squares(scores, member), scale);
  emit(CausalSoftmax{group * matrices, positions, stride, scores, weights});
  for (Index member = 0; member < group; ++member)
    mix(squares(weights, member), part(qkv.tensor, value), per_head(y.tensor, member), 1);

  tape_.emplace_back([=, this] {
    const Tensor dy = take_gradient(y);
    const Tensor dqkv = activations(qkv.tensor.count);
    const Tensor dweights = activations(weights.count);
    const Tensor dscores = activations(weights.count);
    // No product works in place, so the sum over a group goes from one tensor to the next.
    const auto sum_over_group = [&](Projection which, const Tensor& all_squares, float alpha, const auto& factor) {
      Tensor sum;
      for (Index member = 0; member < group; ++member) {
        Matrix out = part(dqkv, which);
        if (member < group - 1) out.data = activations(out.data.count);
        mix(squares(all_squares, member).transpose(), factor(member), out, alpha, sum);
        sum = out.data;
      }
    };
    for (Index member = 0; member < group; ++member)
      compare(per_head(dy, member), part(qkv.tensor, value), squares(dweights, member), 1);
    sum_over_group(value, weights, 1, [&](Index member) { return per_head(dy, member); });
    emit(CausalSoftmaxBackward{group * matrices, positions, stride, weights, dweights, dscores});
    for (Index member = 0; member < group; ++member)
      mix(squares(dscores, member), part(qkv.tensor, key), part(dqkv, query, member), scale);
    sum_over_group(key, dscores, scale, [&](Index member) { return part(qkv.tensor, query, member); });
    add_gradient(qkv, dqkv);
  });
}

}  // namespace gpuaccept::models
