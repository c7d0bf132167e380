#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <library_types.h>

// Elements of the types that the doubles compute on.
namespace gpuaccept::fake {

inline bool is_fp8(cudaDataType type) { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }

/// CUDA_R_4F_E2M1, which toolkits before 12.8 lack.
inline bool is_fp4(cudaDataType type) { return static_cast<int>(type) == 33; }

inline std::size_t element_bits(cudaDataType type) {
  if (type == CUDA_R_64F) return 64;
  if (type == CUDA_R_32F || type == CUDA_R_32I) return 32;
  if (is_fp8(type) || type == CUDA_R_8I) return 8;
  return is_fp4(type) ? 4 : 16;
}
inline std::size_t element_bytes(cudaDataType type) { return element_bits(type) / 8; }

/// The values of E2M1, from the OCP's specification of the microscaling formats. The first of two lies in the low bits.
inline float read_fp4(const void* data, std::int64_t at) {
  constexpr std::array magnitudes{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  const unsigned code = static_cast<const std::uint8_t*>(data)[at / 2] >> 4 * (at % 2);
  return (code & 8) == 0 ? magnitudes.at(code & 7) : -magnitudes.at(code & 7);
}

inline float read_element(const void* data, cudaDataType type, std::int64_t at) {
  if (type == CUDA_R_16BF) return __bfloat162float(static_cast<const __nv_bfloat16*>(data)[at]);
  if (type == CUDA_R_16F) return __half2float(static_cast<const __half*>(data)[at]);
  if (type == CUDA_R_8F_E4M3) return static_cast<float>(static_cast<const __nv_fp8_e4m3*>(data)[at]);
  if (type == CUDA_R_8F_E5M2) return static_cast<float>(static_cast<const __nv_fp8_e5m2*>(data)[at]);
  return is_fp4(type) ? read_fp4(data, at) : static_cast<const float*>(data)[at];
}

inline void write_element(void* data, cudaDataType type, std::int64_t at, float value) {
  if (type == CUDA_R_16BF) {
    static_cast<__nv_bfloat16*>(data)[at] = __float2bfloat16(value);
  } else if (type == CUDA_R_16F) {
    static_cast<__half*>(data)[at] = __float2half(value);
  } else {
    static_cast<float*>(data)[at] = value;
  }
}

/// sums += factor x values, for `count` elements that are so many steps apart. The doubles' products are made of this,
/// since its sums do not wait for one another.
inline void add_multiple(float* sums, std::int64_t sum_step, float factor, const float* values, std::int64_t value_step,
                         std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) sums[i * sum_step] += factor * values[i * value_step];
}

/// Tensor cores may simply drop the 13 bits that TF32 lacks, which is the worst that they do.
inline float to_tf32(float value) { return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & 0xffffe000U); }

}  // namespace gpuaccept::fake
