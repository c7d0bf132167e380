#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "models/graph/random.hpp"
#include "models/graph/tensor.hpp"

// What the burn multiplies and stores. Every value follows from a key and a position, and is built bit by bit. So all
// back ends make the same data, and kernels can call these functions.
namespace gpuaccept::models {

enum class NumberFormat : std::uint8_t { fp64, fp32, tf32, bf16, fp16, fp8, int8, mxfp8, nvfp4 };

/// In the order of the enum.
inline constexpr std::array<std::string_view, 9> number_format_names{"fp64", "fp32", "tf32",  "bf16", "fp16",
                                                                     "fp8",  "int8", "mxfp8", "nvfp4"};
constexpr std::string_view name_of(NumberFormat format) { return number_format_names[static_cast<int>(format)]; }

struct FormatTraits {
  int bits;
  int exponent_bits;  ///< 0 for integers
  /// Whole numbers up to this size have exact sums over `most_depth` products. A float's sums stay under 2^22. Hopper
  /// keeps only about 14 bits of an FP8 sum, and those sums have a standard deviation of 2^8.
  int largest_whole;
  int exponent_spread;  ///< such numbers times 2 to the power of plus or minus this are still normal numbers
  Index most_depth;     ///< less in the slow formats, so that one product stays brief
  int scale_block = 0;  ///< how many elements share a scale; 0 for a format without scales

  constexpr int mantissa_bits() const { return bits - 1 - exponent_bits; }
  constexpr int exponent_bias() const { return (1 << (exponent_bits - 1)) - 1; }
};

constexpr FormatTraits traits_of(NumberFormat format) {
  switch (format) {
    case NumberFormat::fp64:
      return {64, 11, 1 << 19, 400, 2048};
    case NumberFormat::fp32:
      return {32, 8, 31, 40, 2048};
    case NumberFormat::tf32:
      return {32, 8, 15, 40, 8192};
    case NumberFormat::bf16:
      return {16, 8, 15, 40, 16384};
    case NumberFormat::fp16:
      return {16, 5, 15, 10, 16384};
    case NumberFormat::fp8:
      return {8, 4, 2, 6, 16384};
    case NumberFormat::int8:
      return {8, 0, 127, 0, 16384};
    case NumberFormat::mxfp8:
      return {8, 4, 2, 6, 16384, 32};
    case NumberFormat::nvfp4:
      return {4, 2, 4, 0, 16384, 16};
  }
  __builtin_unreachable();
}

enum class ValueRange : std::uint8_t {
  whole,   ///< the product of any two elements that meet is a whole number, so the answer is exact
  usual,   ///< about evenly spread between -8 and 8, with every bit of the mantissa in use
  wide,    ///< with exponents that are far apart
  subtle,  ///< one factor lies around the smallest normal number, and has subnormal elements
};
inline constexpr int value_ranges = 4;

/// result[i][j] is the sum over k of left[i][k] x right[j][k]. All three are row-major. The result is in fp64 for fp64,
/// in int32 for int8, and otherwise in fp32, so that no rounding to 16 bits hides a wrong bit.
struct ProductShape {
  NumberFormat format = NumberFormat::fp32;
  Index side = 0;  ///< the result's. Both sizes are powers of two, and from 128 in a format with scales
  Index depth = 0;

  constexpr Index factor_bytes() const { return side * depth * traits_of(format).bits / 8; }
  constexpr Index scale_bytes() const {
    const int block = traits_of(format).scale_block;
    return block == 0 ? 0 : side * depth / block;
  }
  constexpr Index result_bytes() const { return side * side * (format == NumberFormat::fp64 ? 8 : 4); }
  constexpr Index flops() const { return 2 * side * side * depth; }
};

/// Calls `use` with a value of the type of a product's result.
template <typename Use>
auto with_result_type(NumberFormat format, const Use& use) {
  if (format == NumberFormat::fp64) return use(double{});
  return format == NumberFormat::int8 ? use(std::int32_t{}) : use(float{});
}

constexpr bool has_exact_answer(NumberFormat format, ValueRange range) {
  return range == ValueRange::whole || format == NumberFormat::int8;
}

/// Of a row of the left or the right factor, in a digest. It is odd, so one wrong element always changes the digest.
constexpr std::uint64_t digest_weight(Index row, bool of_right) {
  const std::uint64_t bits = static_cast<std::uint64_t>(2 * row + (of_right ? 2 : 1)) * 0x9e3779b97f4a7c15ULL;
  return (bits ^ bits >> 32) | 1;
}

/// One factor of a product. The two factors of a product have the same key.
struct Factor {
  ProductShape shape;
  ValueRange range = ValueRange::usual;
  std::uint64_t key = 0;
  bool is_right = false;

  /// The elements as they lie in memory, 64 bits at a time.
  constexpr std::uint64_t word(Index position) const {
    const int bits = traits_of(shape.format).bits;
    std::uint64_t packed = 0;
    for (int i = 0; i < 64 / bits; ++i) packed |= element(position * (64 / bits) + i) << i * bits;
    return packed;
  }

  /// The same of the blocks' scales: UE8M0 in MXFP8, and UE4M3 in NVFP4. They are all 1 where the answer is exact, and
  /// otherwise random, so nothing here depends on the order in which the library reads them.
  constexpr std::uint64_t scale_word(Index position) const {
    constexpr std::uint64_t each_byte = 0x0101010101010101;
    const bool only_exponents = shape.format == NumberFormat::mxfp8;
    if (range == ValueRange::whole) return each_byte * (only_exponents ? 127 : 0x38);
    const std::uint64_t bits = random_bits(~own_key(), position);
    return only_exponents ? each_byte * 120 + (bits & each_byte * 15) : each_byte * 0x28 + (bits & each_byte * 31);
  }

  /// The weighted sum of column `k`, in a product with an exact answer. The digest of that answer is the sum over k of
  /// the left factor's times the right one's, as in Freivalds' check. It takes integer arithmetic alone.
  constexpr std::uint64_t column_digest(Index k) const {
    std::uint64_t sum = 0;
    for (Index row = 0; row < shape.side; ++row)
      sum += digest_weight(row, is_right) * static_cast<std::uint64_t>(whole_number(row * shape.depth + k));
    return sum;
  }

 private:
  constexpr std::uint64_t own_key() const { return random_bits(key, is_right ? 1 : 0); }

  static constexpr std::int32_t random_within(std::uint64_t sequence, Index position, std::int32_t largest) {
    return random_below(sequence, position, 2 * largest + 1) - largest;
  }

  /// For int8, each range halves the largest value.
  constexpr std::int64_t whole_number(Index position) const {
    return random_within(own_key(), position, traits_of(shape.format).largest_whole >> static_cast<int>(range));
  }

  constexpr std::uint64_t element(Index position) const {
    const FormatTraits traits = traits_of(shape.format);
    if (traits.exponent_bits == 0) return static_cast<std::uint8_t>(whole_number(position));
    return range == ValueRange::whole ? scaled_whole_number(traits, position) : random_number(traits, position);
  }

  static constexpr std::uint64_t encode(const FormatTraits& traits, std::uint64_t sign, int biased_exponent,
                                        std::uint64_t mantissa) {
    return sign << (traits.bits - 1) | static_cast<std::uint64_t>(biased_exponent) << traits.mantissa_bits() | mantissa;
  }

  /// Each column of the left factor is multiplied by a power of two, and that of the right one divided by it.
  constexpr std::uint64_t scaled_whole_number(const FormatTraits& traits, Index position) const {
    const auto as_float = std::bit_cast<std::uint32_t>(static_cast<float>(whole_number(position)));
    if (as_float == 0) return 0;
    const int power = random_within(key, position & (shape.depth - 1), traits.exponent_spread);
    const int exponent = static_cast<int>(as_float >> 23 & 0xff) - 127 + (is_right ? -power : power);
    const std::uint64_t mantissa = (std::uint64_t{as_float} << 41) >> (64 - traits.mantissa_bits());
    return encode(traits, as_float >> 31, exponent + traits.exponent_bias(), mantissa);
  }

  constexpr std::uint64_t random_number(const FormatTraits& traits, Index position) const {
    const std::uint64_t bits = random_bits(own_key(), position);
    const auto choice = static_cast<int>(bits & 0x7ff);  // the bits that not even fp64's sign and mantissa take
    int exponent = traits.exponent_bias() + 2;
    if (range == ValueRange::wide) {
      const int spread = traits.exponent_spread > 0 ? traits.exponent_spread : 1;
      exponent = traits.exponent_bias() + choice % (2 * spread + 1) - spread;
    } else if (range == ValueRange::subtle && !is_right) {
      exponent = choice % 3;
    } else {
      for (int bit = 0; bit < 3 && (choice >> bit & 1) == 0; ++bit) --exponent;
    }
    return encode(traits, bits >> 63, exponent, (bits << 1) >> (64 - traits.mantissa_bits()));
  }
};

/// A result's digest is the wrapping sum of its elements' terms.
struct Digest {
  int side_bits = 0;  ///< the result has 2 to the power of this many columns
  bool exact = false;

  static constexpr Digest of(const ProductShape& shape, ValueRange range) {
    return {std::countr_zero(static_cast<std::uint64_t>(shape.side)), has_exact_answer(shape.format, range)};
  }

  /// `bits` are those of a `Number`.
  template <typename Number, typename Bits>
  constexpr std::uint64_t term(Bits bits, Index position) const {
    const auto number = std::bit_cast<Number>(bits);
    bool in_range = true;
    if constexpr (std::is_floating_point_v<Number>) in_range = number > Number{-0x1p62} && number < Number{0x1p62};
    const std::int64_t whole = exact && in_range ? static_cast<std::int64_t>(number) : 0;
    const bool is_whole = exact && static_cast<Number>(whole) == number;
    // The high bits are folded down, since a product modulo 2^64 would keep little of them.
    const std::uint64_t folded = (std::uint64_t{bits} ^ std::uint64_t{bits} >> 32) + (std::uint64_t{1} << 61);
    const Index column = position & ((Index{1} << side_bits) - 1);
    return digest_weight(position >> side_bits, false) * digest_weight(column, true) *
           (is_whole ? static_cast<std::uint64_t>(whole) : folded);
  }
};

template <typename Number>
using BitsOf = std::conditional_t<sizeof(Number) == 8, std::uint64_t, std::uint32_t>;

/// What the burn writes to memory, copies to the host, and sums over the network, in words of 64 bits.
struct BurnPattern {
  enum class Kind : std::uint8_t {
    random,
    checkerboard,
    walking_one,
    zeros,
    summand,  ///< two floats, each `times` x a random whole number under `limit`, + `plus`
  };

  Kind kind = Kind::zeros;
  bool inverted = false;
  std::uint64_t key = 0;
  std::int32_t limit = 1;
  std::int32_t times = 1;
  std::int32_t plus = 0;

  constexpr std::uint64_t word(Index position) const { return inverted ? ~plain_word(position) : plain_word(position); }

 private:
  constexpr std::uint64_t summand(Index position) const {
    return std::bit_cast<std::uint32_t>(static_cast<float>(times * random_below(key, position, limit) + plus));
  }

  constexpr std::uint64_t plain_word(Index position) const {
    switch (kind) {
      case Kind::random:
        return random_bits(key, position);
      case Kind::checkerboard:
        return position % 2 == 0 ? 0x5555555555555555 : 0xaaaaaaaaaaaaaaaa;
      case Kind::walking_one:
        return std::uint64_t{1} << (key + position) % 64;
      case Kind::summand:
        return summand(2 * position) | summand(2 * position + 1) << 32;
      case Kind::zeros:
        break;
    }
    return 0;
  }
};

}  // namespace gpuaccept::models
