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

enum class DType : std::uint8_t { f32, bf16, f16, e4m3, e5m2, i32, u8 };

// What depends on a type or a precision is a switch with no default, so that the compiler asks about a new one.
struct TypeTraits {
  std::string_view name;
  Index bytes;
};

constexpr TypeTraits traits_of(DType type) {
  switch (type) {
    case DType::f32:
      return {"fp32", 4};
    case DType::bf16:
      return {"bf16", 2};
    case DType::f16:
      return {"fp16", 2};
    case DType::e4m3:
      return {"fp8 e4m3", 1};
    case DType::e5m2:
      return {"fp8 e5m2", 1};
    case DType::i32:
      return {"int32", 4};
    case DType::u8:
      return {"uint8", 1};
  }
  __builtin_unreachable();
}

constexpr std::string_view name_of(DType type) { return traits_of(type).name; }
constexpr Index size_of(DType type) { return traits_of(type).bytes; }

enum class Precision : std::uint8_t { fp32, tf32, bf16, fp16, fp8 };

inline constexpr Precision all_precisions[] = {Precision::fp32, Precision::tf32, Precision::bf16, Precision::fp16,
                                               Precision::fp8};

struct PrecisionTraits {
  std::string_view name;
  DType storage;  ///< of activations. TF32 and FP8 are ways to multiply, not ways to store
  bool tensor_cores;
};

constexpr PrecisionTraits traits_of(Precision precision) {
  switch (precision) {
    case Precision::fp32:
      return {"fp32", DType::f32, false};
    case Precision::tf32:
      return {"tf32", DType::f32, true};
    case Precision::bf16:
      return {"bf16", DType::bf16, true};
    case Precision::fp16:
      return {"fp16", DType::f16, true};
    case Precision::fp8:
      return {"fp8", DType::bf16, true};
  }
  __builtin_unreachable();
}

constexpr std::string_view name_of(Precision precision) { return traits_of(precision).name; }
constexpr DType storage_type(Precision precision) { return traits_of(precision).storage; }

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
  /// The same bytes, for work that only moves or compares them.
  Tensor as_words() const {
    return {buffer, DType::f32, bytes() / size_of(DType::f32), first_byte() / size_of(DType::f32)};
  }
};

}  // namespace gpuaccept::models
