// Everything built on a softmax: attention, fused and not, and the loss.
#include <algorithm>
#include <cmath>

#include "models/backend/cpu/kernels.hpp"

namespace gpuaccept::models::cpu {
namespace {

/// Replaces the first `count` values by their softmax, and returns the logarithm of the sum of their exponentials.
float softmax_in_place(float* values, Index count) {
  const float largest = *std::max_element(values, values + count);
  float sum = 0;
  for (Index i = 0; i < count; ++i) {
    values[i] = std::exp(values[i] - largest);
    sum += values[i];
  }
  for (Index i = 0; i < count; ++i) values[i] /= sum;
  return largest + std::log(sum);
}

/// `dx` may be `dy`. Past `count`, it becomes zero.
void softmax_row_backward(const float* y, const float* dy, float* dx, Index count, Index row_stride) {
  float dot = 0;
#pragma omp simd reduction(+ : dot)
  for (Index i = 0; i < count; ++i) dot += y[i] * dy[i];
  for (Index i = 0; i < count; ++i) dx[i] = y[i] * (dy[i] - dot);
  std::fill(dx + count, dx + row_stride, 0.0F);
}

/// One head of one sample, inside the packed tensors.
struct Head {
  Head(const AttentionShape& shape, Index head)
      : positions(shape.positions),
        width(shape.head_width),
        y_stride(shape.batch * shape.heads * width),
        qkv_stride(3 * y_stride),
        y(head * width),
        query(3 * y),
        key(query + width),
        value(key + width),
        scale(1 / std::sqrt(static_cast<float>(width))) {}

  void scores(const float* qkv, float* square) const {
    gemm(positions, positions, width, scale, {qkv + query, qkv_stride}, {qkv + key, qkv_stride, true}, 0, square,
         positions);
  }

  Index positions, width, y_stride, qkv_stride;
  Index y, query, key, value;  ///< offsets
  float scale;
};

}  // namespace

Kernel prepare(const Attention& op, const Context& context) {
  const Index positions = op.shape.positions;
  context.scratch.reserve(positions * positions);
  return [op, positions, scratch = &context.scratch, qkv = context.floats(op.qkv), y = context.floats(op.y),
          log_sum_exp = context.floats(op.log_sum_exp)](void*) {
    float* weights = scratch->data();
    for (Index number = 0; number < op.shape.batch * op.shape.heads; ++number) {
      const Head head(op.shape, number);
      head.scores(qkv, weights);
      for (Index row = 0; row < positions; ++row) {
        float* values = weights + row * positions;
        log_sum_exp[number * positions + row] = softmax_in_place(values, row + 1);
        std::fill(values + row + 1, values + positions, 0.0F);
      }
      gemm(positions, head.width, positions, 1, {weights, positions}, {qkv + head.value, head.qkv_stride}, 0,
           y + head.y, head.y_stride);
    }
  };
}

Kernel prepare(const AttentionBackward& op, const Context& context) {
  const Index positions = op.shape.positions;
  context.scratch.reserve(2 * positions * positions);
  return [op, positions, scratch = &context.scratch, qkv = context.floats(op.qkv), dy = context.floats(op.dy),
          log_sum_exp = context.floats(op.log_sum_exp), dqkv = context.floats(op.dqkv)](void*) {
    float* weights = scratch->data();
    float* dscores = weights + positions * positions;
    for (Index number = 0; number < op.shape.batch * op.shape.heads; ++number) {
      const Head head(op.shape, number);
      const Index stride = head.qkv_stride;
      const Operand head_dy{dy + head.y, head.y_stride};
      head.scores(qkv, weights);
      gemm(positions, positions, head.width, 1, head_dy, {qkv + head.value, stride, true}, 0, dscores, positions);
      for (Index row = 0; row < positions; ++row) {
        float* values = weights + row * positions;
        for (Index i = 0; i <= row; ++i) values[i] = std::exp(values[i] - log_sum_exp[number * positions + row]);
        std::fill(values + row + 1, values + positions, 0.0F);
        softmax_row_backward(values, dscores + row * positions, dscores + row * positions, row + 1, positions);
      }
      const auto mix = [&](Operand square, Operand b, float alpha, Index part) {
        gemm(positions, head.width, positions, alpha, square, b, 0, dqkv + part, stride);
      };
      mix({weights, positions, true}, head_dy, 1, head.value);
      mix({dscores, positions}, {qkv + head.key, stride}, head.scale, head.query);
      mix({dscores, positions, true}, {qkv + head.query, stride}, head.scale, head.key);
    }
  };
}

Kernel prepare(const CausalSoftmax& op, const Context& context) {
  return [op, x = context.floats(op.x), y = context.floats(op.y)](void*) {
    for (Index row = 0; row < op.matrices * op.positions; ++row) {
      const Index seen = row % op.positions + 1;
      float* out = y + row * op.row_stride;
      std::fill(std::copy_n(x + row * op.row_stride, seen, out), out + op.row_stride, 0.0F);
      softmax_in_place(out, seen);
    }
  };
}

Kernel prepare(const CausalSoftmaxBackward& op, const Context& context) {
  return [op, y = context.floats(op.y), dy = context.floats(op.dy), dx = context.floats(op.dx)](void*) {
    for (Index row = 0; row < op.matrices * op.positions; ++row) {
      const Index first = row * op.row_stride;
      softmax_row_backward(y + first, dy + first, dx + first, row % op.positions + 1, op.row_stride);
    }
  };
}

Kernel prepare(const CrossEntropy& op, const Context& context) {
  return [op, logits = context.floats(op.logits), labels = context.integers(op.labels),
          row_losses = context.floats(op.row_losses), loss = context.floats(op.loss),
          dlogits = context.floats(op.dlogits)](void*) {
    const float scale = op.loss_scale / static_cast<float>(op.rows);
    double sum = 0;
    for (Index row = 0; row < op.rows; ++row) {
      const float* in = logits + row * op.row_stride;
      float* out = dlogits + row * op.row_stride;
      std::fill(std::copy_n(in, op.classes, out), out + op.row_stride, 0.0F);
      row_losses[row] = softmax_in_place(out, op.classes) - in[labels[row]];
      sum += row_losses[row];
      out[labels[row]] -= 1;
      for (Index c = 0; c < op.classes; ++c) out[c] *= scale;
    }
    *loss = static_cast<float>(sum / static_cast<double>(op.rows));
  };
}

}  // namespace gpuaccept::models::cpu
