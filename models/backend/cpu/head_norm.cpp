// RMSNorm of each query and each key.
#include <algorithm>
#include <cmath>

#include "models/backend/cpu/kernels.hpp"

namespace gpuaccept::models::cpu {
namespace {

float inverse_root_mean_square(const float* head, Index width) {
  float squares = 0;
#pragma omp simd reduction(+ : squares)
  for (Index c = 0; c < width; ++c) squares += head[c] * head[c];
  return 1 / std::sqrt(squares / static_cast<float>(width) + norm_epsilon);
}

/// Adds the head's share to `dscale`.
void head_norm_backward(const float* x, const float* scale, const float* dy, Index width, float* dx, float* dscale) {
  const float inverse = inverse_root_mean_square(x, width);
  float along_x = 0;
#pragma omp simd reduction(+ : along_x)
  for (Index c = 0; c < width; ++c) {
    dscale[c] += dy[c] * x[c] * inverse;
    along_x += dy[c] * scale[c] * x[c];
  }
  const float pull = along_x * inverse * inverse / static_cast<float>(width);
#pragma omp simd
  for (Index c = 0; c < width; ++c) dx[c] = inverse * (dy[c] * scale[c] - x[c] * pull);
}

/// The values are the end of each row.
void copy_values(const AttentionShape& shape, Index row, const float* from, float* to) {
  const Index count = shape.kv_heads * shape.head_width;
  const Index first = (row + 1) * shape.packed_width() - count;
  std::copy_n(from + first, count, to + first);
}

}  // namespace

Kernel prepare(const HeadNorm& op, const Context& context) {
  return [shape = op.shape, x = context.floats(op.x), query_scale = context.floats(op.query_scale),
          key_scale = context.floats(op.key_scale), y = context.floats(op.y)](void*) {
    for_each_row(shape.rows(), [&](Index row) {
      for (Index head = 0; head < shape.heads + shape.kv_heads; ++head) {
        const Index first = row * shape.packed_width() + head * shape.head_width;
        const float* scale = head < shape.heads ? query_scale : key_scale;
        const float inverse = inverse_root_mean_square(x + first, shape.head_width);
#pragma omp simd
        for (Index c = 0; c < shape.head_width; ++c) y[first + c] = x[first + c] * inverse * scale[c];
      }
      copy_values(shape, row, x, y);
    });
  };
}

// Each row leaves its own share of the scales' gradients, so that their sums do not depend on the number of threads.
Kernel prepare(const HeadNormBackward& op, const Context& context) {
  const Index width = op.shape.head_width;
  context.scratch.reserve(op.shape.rows() * 2 * width);
  return [shape = op.shape, width, scratch = &context.scratch, x = context.floats(op.x),
          query_scale = context.floats(op.query_scale), key_scale = context.floats(op.key_scale),
          dy = context.floats(op.dy), dx = context.floats(op.dx), dquery_scale = context.floats(op.dquery_scale),
          dkey_scale = context.floats(op.dkey_scale)](void*) {
    float* shares = scratch->data();  // [row, 2, width]
    for_each_row(shape.rows(), [&](Index row) {
      float* own = shares + row * 2 * width;
      std::fill_n(own, 2 * width, 0.0F);
      for (Index head = 0; head < shape.heads + shape.kv_heads; ++head) {
        const Index first = row * shape.packed_width() + head * width;
        const bool is_query = head < shape.heads;
        head_norm_backward(x + first, is_query ? query_scale : key_scale, dy + first, width, dx + first,
                           is_query ? own : own + width);
      }
      copy_values(shape, row, dy, dx);
    });
    for (Index row = 1; row < shape.rows(); ++row)
      std::transform(shares, shares + 2 * width, shares + row * 2 * width, shares, std::plus{});
    std::copy_n(shares, width, dquery_scale);
    std::copy_n(shares + width, width, dkey_scale);
  };
}

}  // namespace gpuaccept::models::cpu
