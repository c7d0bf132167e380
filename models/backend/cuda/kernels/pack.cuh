#pragma once

#include <cstring>

#include "models/backend/cuda/kernels/launch.cuh"

// Every kernel moves eight elements at a time, in 16-byte accesses, and computes on them as floats.
namespace gpuaccept::models::cuda {

struct Pack {
  float values[pack_width];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
  __device__ void operator+=(const Pack& other) {
    for (int i = 0; i < pack_width; ++i) values[i] += other[i];
  }
};

template <typename T>
inline constexpr int words_per_pack = pack_width * sizeof(T) / sizeof(uint4);

template <typename T>
__device__ Pack load(const T* from) {
  uint4 words[words_per_pack<T>];
  for (int i = 0; i < words_per_pack<T>; ++i) words[i] = reinterpret_cast<const uint4*>(from)[i];
  T elements[pack_width];
  memcpy(static_cast<void*>(elements), words, sizeof words);
  Pack pack;
  for (int i = 0; i < pack_width; ++i) pack[i] = static_cast<float>(elements[i]);
  return pack;
}

template <typename T>
__device__ void store(T* to, const Pack& pack) {
  T elements[pack_width];
  for (int i = 0; i < pack_width; ++i) elements[i] = static_cast<T>(pack[i]);
  uint4 words[words_per_pack<T>];
  memcpy(words, static_cast<const void*>(elements), sizeof words);
  for (int i = 0; i < words_per_pack<T>; ++i) reinterpret_cast<uint4*>(to)[i] = words[i];
}

/// For a tensor's tail, where only `left` elements may remain. The others read as zero.
template <typename T>
__device__ Pack load_up_to(const T* from, Index left) {
  if (left >= pack_width) return load(from);
  Pack pack{};
  for (int i = 0; i < pack_width; ++i) {
    if (i < left) pack[i] = static_cast<float>(from[i]);
  }
  return pack;
}

template <typename T>
__device__ void store_up_to(T* to, const Pack& pack, Index left) {
  if (left >= pack_width) return store(to, pack);
  for (int i = 0; i < pack_width; ++i) {
    if (i < left) to[i] = static_cast<T>(pack[i]);
  }
}

/// The sum of a gradient's addends, of which the second may be absent.
template <typename T>
__device__ Pack load_sum(const T* first, const T* second, Index at) {
  Pack sum = load(first + at);
  if (second != nullptr) sum += load(second + at);
  return sum;
}

/// Zeroes the values whose bit is clear.
__device__ inline void gate(Pack& pack, unsigned bits) {
  for (int i = 0; i < pack_width; ++i) pack[i] = (bits >> i & 1) != 0 ? pack[i] : 0.0F;
}

/// Returns a bit for each value that passed. A NaN passes: turning it into zero would hide a fault.
__device__ inline std::uint8_t relu(Pack& pack) {
  unsigned bits = 0;
  for (int i = 0; i < pack_width; ++i) bits |= (pack[i] <= 0 ? 0U : 1U) << i;
  gate(pack, bits);
  return static_cast<std::uint8_t>(bits);
}

__device__ inline Index grid_thread() { return static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline Index grid_threads() { return static_cast<Index>(gridDim.x) * blockDim.x; }
__device__ inline int warp_lane() { return static_cast<int>(threadIdx.x % warp_threads); }

}  // namespace gpuaccept::models::cuda
