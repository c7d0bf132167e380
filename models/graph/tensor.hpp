#pragma once

#include <cstdint>
#include <string_view>

namespace gpuaccept::models {

/// Sizes and positions. A large batch overflows 32 bits.
using Index = std::int64_t;

constexpr Index divide_up(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index multiple) { return divide_up(value, multiple) * multiple; }

/// Rows are a multiple of this many elements: one 16-byte access in 16 bits, and one byte of a ReLU mask.
inline constexpr int pack_width = 8;

enum class DType : std::uint8_t { f32, bf16, f16, i32, u8 };

constexpr Index size_of(DType type) {
  if (type == DType::u8) return 1;
  return type == DType::bf16 || type == DType::f16 ? 2 : 4;
}

enum class Precision : std::uint8_t { fp32, tf32, bf16, fp16 };

inline constexpr Precision all_precisions[] = {Precision::fp32, Precision::tf32, Precision::bf16, Precision::fp16};

constexpr std::string_view name_of(Precision precision) {
  constexpr std::string_view names[] = {"fp32", "tf32", "bf16", "fp16"};
  return names[static_cast<int>(precision)];
}

/// How activations are stored. TF32 is a way to multiply, not a way to store.
constexpr DType storage_type(Precision precision) {
  if (precision == Precision::bf16) return DType::bf16;
  return precision == Precision::fp16 ? DType::f16 : DType::f32;
}

/// A run of elements in one of a graph's buffers. Shapes belong to the ops that use it.
struct Tensor {
  int buffer = -1;  ///< negative for an optional operand that is absent
  DType type = DType::f32;
  Index count = 0;
  Index first = 0;

  explicit operator bool() const { return buffer >= 0; }
  Index bytes() const { return count * size_of(type); }
  Index first_byte() const { return first * size_of(type); }
  Tensor from(Index skipped) const { return {buffer, type, count - skipped, first + skipped}; }
  /// An absent tensor's slices are absent.
  Tensor slice(Index skipped, Index taken) const {
    return *this ? Tensor{buffer, type, taken, first + skipped} : Tensor{};
  }
};

}  // namespace gpuaccept::models
