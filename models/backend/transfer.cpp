#include "models/backend/transfer.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace gpuaccept::models {
namespace {

/// Moving a half's fields to a float's places leaves its exponent short by the difference of their biases, 127 - 15.
constexpr float half_exponent_gap = 0x1p112F;

float decode(DType type, std::uint32_t bits) {
  switch (type) {
    case DType::f32:
      return std::bit_cast<float>(bits);
    case DType::bf16:
      return std::bit_cast<float>(bits << 16);
    case DType::f16:
      if ((bits & 0x7c00) == 0x7c00) return std::numeric_limits<float>::quiet_NaN();  // infinities too
      return std::bit_cast<float>((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * half_exponent_gap;
    case DType::e4m3:
    case DType::e5m2:
      throw std::logic_error("FP8 numbers mean nothing without their scale");
    case DType::i32:
    case DType::u8:
      break;
  }
  return static_cast<float>(static_cast<std::int32_t>(bits));
}

std::uint32_t encode(DType type, float value) {
  switch (type) {
    case DType::f32:
      return std::bit_cast<std::uint32_t>(value);
    case DType::bf16:
      return std::bit_cast<std::uint32_t>(value) >> 16;
    case DType::f16: {
      const auto bits = std::bit_cast<std::uint32_t>(value / half_exponent_gap);
      return (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff);
    }
    case DType::e4m3:
    case DType::e5m2:
      throw std::logic_error("FP8 numbers mean nothing without their scale");
    case DType::i32:
    case DType::u8:
      break;
  }
  return static_cast<std::uint32_t>(static_cast<std::int32_t>(value));
}

static_assert(std::endian::native == std::endian::little, "an element is taken to be the low bytes of a word");

}  // namespace

std::vector<float> read_tensor(Backend& backend, const Addresses& addresses, const Tensor& tensor) {
  std::vector<float> values(tensor.count);
  if (tensor.type == DType::f32) {
    backend.download(values.data(), addresses.of(tensor), tensor.bytes());
    return values;
  }
  std::vector<std::byte> raw(tensor.bytes());
  backend.download(raw.data(), addresses.of(tensor), tensor.bytes());
  for (Index i = 0; i < tensor.count; ++i) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &raw[i * size_of(tensor.type)], size_of(tensor.type));
    values[i] = decode(tensor.type, bits);
  }
  return values;
}

void write_tensor(Backend& backend, const Addresses& addresses, const Tensor& tensor, std::span<const float> values) {
  if (std::ssize(values) != tensor.count) throw std::logic_error("the values do not fill the tensor");
  std::vector<std::byte> raw(tensor.bytes());
  for (Index i = 0; i < tensor.count; ++i) {
    const std::uint32_t bits = encode(tensor.type, values[i]);
    if (decode(tensor.type, bits) != values[i]) throw std::logic_error("the tensor's type cannot hold a value");
    std::memcpy(&raw[i * size_of(tensor.type)], &bits, size_of(tensor.type));
  }
  backend.upload(addresses.of(tensor), raw.data(), tensor.bytes());
}

}  // namespace gpuaccept::models
