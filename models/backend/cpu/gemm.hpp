#pragma once

#include "models/graph/tensor.hpp"

namespace gpuaccept::models::cpu {

struct Operand {
  const float* data;
  Index row_stride;  ///< as stored, before any transposition
  bool transposed = false;

  /// The part from this row and column on, counted after any transposition.
  Operand from(Index row, Index column) const {
    return {data + (transposed ? column * row_stride + row : row * row_stride + column), row_stride, transposed};
  }
};

/// Row-major out = alpha x a b + addend, with `a` [m, k] and `b` [k, n] after any transposition. `addend` is laid out
/// as `out`, and may be `out` itself, or null. The bits of the result do not depend on the number of threads.
void gemm(Index m, Index n, Index k, float alpha, Operand a, Operand b, const float* addend, float* out,
          Index out_stride);

/// Gives each of the caller's threads the memory that gemm works in, which it would otherwise take at its first call.
void reserve_gemm_memory();

}  // namespace gpuaccept::models::cpu
