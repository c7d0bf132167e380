#pragma once

// Included ahead of a .cu file, this lets the host's compiler build it unchanged.
#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include "tests/support/cuda/fibers.hpp"
#include "tests/support/cuda/machine.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
#undef __shared__
#define __shared__ static  // blocks run one at a time

#undef __launch_bounds__
#define __launch_bounds__(...)

// Macros, since the C library declares some of these names.
#define __expf(x) expf(x)
#define __fdividef(x, y) ((x) / (y))
#define rsqrtf(x) (1 / sqrtf(x))

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline void atomicMax(unsigned* place, unsigned value) { *place = std::max(*place, value); }
inline void atomicAdd(unsigned long long* place, unsigned long long value) { *place += value; }
inline void __syncthreads() { gpuaccept::fake::block_barrier(); }
inline void __nanosleep(unsigned nanoseconds) { gpuaccept::fake::kernel_seconds() += 1e-9 * nanoseconds; }
inline std::uint64_t device_nanoseconds() { return std::llround(1e9 * gpuaccept::fake::kernel_seconds()); }

/// Each of the selector's four lowest digits picks one of the eight bytes.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

template <typename Number>
Number __shfl_xor_sync(unsigned lanes, Number value, int distance) {
  const std::uint32_t* values = gpuaccept::fake::warp_exchange(lanes, std::bit_cast<std::uint32_t>(value));
  return std::bit_cast<Number>(values[threadIdx.x % 32 ^ distance]);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace gpuaccept::fake {

template <typename Argument>
void require_reachable(const Argument& argument) {
  if constexpr (std::is_pointer_v<Argument>) {
    if (argument != nullptr && !on_device(argument)) violation("a kernel was given a pointer to the host's memory");
  }
}

/// The arguments are copied now, as a real launch or capture copies them.
template <typename... Parameters>
cudaError_t launch_kernel(const cudaLaunchConfig_t* configuration, void (*kernel)(Parameters...),
                          std::type_identity_t<Parameters>... arguments) {
  const dim3 blocks = configuration->gridDim;
  const dim3 threads = configuration->blockDim;
  if (blocks.x == 0 || blocks.y == 0 || blocks.y > 65535 || threads.x == 0 || threads.x > 1024) {
    return remember(cudaErrorInvalidConfiguration);
  }
  if (const cudaError_t status = load_code(reinterpret_cast<const void*>(kernel), 2); status != cudaSuccess)
    return status;
  most_blocks_launched = std::max(most_blocks_launched, std::size_t{blocks.x} * blocks.y);
  (require_reachable(arguments), ...);
  return enqueue(configuration->stream, 5e-6, [=] { run_grid(blocks, threads, [&] { kernel(arguments...); }); });
}

}  // namespace gpuaccept::fake

#define cudaLaunchKernelEx gpuaccept::fake::launch_kernel
