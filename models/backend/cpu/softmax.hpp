#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "models/graph/tensor.hpp"

// Softmax of one row. These are inline so that they take their callers' vector instructions.
namespace gpuaccept::models::cpu {

/// e^x for x up to 88, within two units of the last place. Unlike std::exp it has no branch or call, so loops over it
/// become vectors. A NaN stays one. Under e^-60 it gives 0: products of less would be subnormal, and very slow.
inline float exponential(float x) {
  // x = power x ln 2 + rest. Adding 1.5 x 2^23 rounds to a whole number, and leaves it in the lowest bits.
  constexpr float rounder = 0x1.8p23F;
  const float rounded = x * 1.44269504F + rounder;
  const float power = rounded - rounder;
  const float rest =
      x - power * 0.693359375F + power * 2.12194440e-4F;  // ln 2 in two parts; the first product is exact
  float series = 1.0F / 5040;
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = series * rest + term;
  const float result = series * std::bit_cast<float>((std::bit_cast<std::uint32_t>(rounded) + 127) << 23);
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(result) & (x < -60 ? 0U : ~0U));
}

inline float sigmoid(float x) {
  const float small = exponential(-std::abs(x));
  return (x < 0 ? small : 1.0F) / (1 + small);
}

/// Replaces the first `count` values by their softmax, and returns the logarithm of the sum of their exponentials.
inline float softmax_in_place(float* values, Index count) {
  float largest = values[0];
#pragma omp simd reduction(max : largest)
  for (Index i = 0; i < count; ++i) largest = values[i] > largest ? values[i] : largest;
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (Index i = 0; i < count; ++i) {
    values[i] = exponential(values[i] - largest);
    sum += values[i];
  }
  const float share = 1 / sum;
  for (Index i = 0; i < count; ++i) values[i] *= share;
  return largest + std::log(sum);
}

/// `dx` may be `dy`. Past `count`, it becomes zero.
inline void softmax_row_backward(const float* y, const float* dy, float* dx, Index count, Index row_stride) {
  float dot = 0;
#pragma omp simd reduction(+ : dot)
  for (Index i = 0; i < count; ++i) dot += y[i] * dy[i];
#pragma omp simd
  for (Index i = 0; i < count; ++i) dx[i] = y[i] * (dy[i] - dot);
  std::fill(dx + count, dx + row_stride, 0.0F);
}

}  // namespace gpuaccept::models::cpu
