#pragma once

#include <array>
#include <bit>

#include "models/graph/tensor.hpp"

// Half of all values pass a ReLU, at random, so these loops must not branch. They are inline so that they take their
// callers' vector instructions. `count` is a multiple of 8.
namespace gpuaccept::models::cpu {

/// For each mask byte, eight words of all ones or all zeros.
inline constexpr auto gate_words = [] {
  std::array<std::array<std::uint32_t, 8>, 256> words{};
  for (std::size_t byte = 0; byte < words.size(); ++byte) {
    for (int bit = 0; bit < 8; ++bit) words[byte][bit] = (byte >> bit & 1) != 0 ? ~0U : 0U;
  }
  return words;
}();

/// Zeroes the values whose bit is clear.
inline void apply_gate(float* values, Index count, const std::uint8_t* mask) {
  for (Index byte = 0; byte < count / 8; ++byte) {
    const auto& words = gate_words[mask[byte]];
    float* eight = values + 8 * byte;
#pragma omp simd
    for (int i = 0; i < 8; ++i) eight[i] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(eight[i]) & words[i]);
  }
}

template <int Count>
void apply_relu_to(float* values, std::uint8_t* mask) {
  static constexpr auto bit_of = [] {
    std::array<std::uint32_t, Count> bits{};
    for (int i = 0; i < Count; ++i) bits[i] = 1U << i;
    return bits;
  }();
  std::uint32_t bits = 0;
#pragma GCC unroll 4
  for (int i = 0; i < Count; ++i) {
    // Written so that a NaN passes: a ReLU that turned it into zero would hide a fault.
    const std::uint32_t passes = values[i] <= 0 ? 0U : ~0U;
    values[i] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(values[i]) & passes);
    bits |= passes & bit_of[i];
  }
  for (int byte = 0; byte < Count / 8; ++byte) mask[byte] = static_cast<std::uint8_t>(bits >> 8 * byte);
}

/// ReLU in place, noting in one bit each which values passed.
inline void apply_relu(float* values, Index count, std::uint8_t* mask) {
  Index at = 0;
  for (; at + 32 <= count; at += 32) apply_relu_to<32>(values + at, mask + at / 8);
  for (; at < count; at += 8) apply_relu_to<8>(values + at, mask + at / 8);
}

}  // namespace gpuaccept::models::cpu
