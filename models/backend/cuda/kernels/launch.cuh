#pragma once

#include <algorithm>
#include <stdexcept>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "models/backend/cuda/kernels/kernels.hpp"
#include "models/backend/cuda/status.hpp"

// The host side of every kernel.
namespace gpuaccept::models::cuda {

inline constexpr int warp_threads = 32;
inline constexpr int block_threads = 256;
inline constexpr int most_block_threads = 1024;
inline constexpr int block_warps = block_threads / warp_threads;

/// The one way that kernels are launched. It has no <<<>>>, so the tests can compile kernels for the CPU.
template <typename... Parameters, typename... Arguments>
Kernel bind_kernel(void (*kernel)(Parameters...), dim3 blocks, int threads, Arguments... arguments) {
  return [=](void* stream) {
    cudaLaunchConfig_t configuration{};
    configuration.gridDim = blocks;
    configuration.blockDim = dim3(threads);
    configuration.stream = static_cast<cudaStream_t>(stream);
    check(cudaLaunchKernelEx(&configuration, kernel, static_cast<Parameters>(arguments)...), "a kernel's launch");
  };
}

inline Kernel in_order(std::vector<Kernel> kernels) {
  return [kernels = std::move(kernels)](void* stream) {
    for (const Kernel& kernel : kernels) kernel(stream);
  };
}

struct Grid {
  dim3 blocks;
  int threads;
};

/// A thread for each item, up to a few blocks for each SM; past that, kernels loop. Few items get small blocks, down
/// to one warp, so that they still reach every SM.
inline Grid grid_for(Index items, const Context& context) {
  int threads = block_threads;
  while (threads > warp_threads && items / threads < context.multiprocessors) threads /= 2;
  return {{static_cast<unsigned>(std::min(divide_up(items, threads), Index{32} * context.multiprocessors))}, threads};
}

template <typename... Parameters, typename... Arguments>
Kernel bind_kernel(void (*kernel)(Parameters...), Grid grid, Arguments... arguments) {
  return bind_kernel(kernel, grid.blocks, grid.threads, arguments...);
}

/// Calls `make` with a value of the C++ type that `type` stands for.
template <typename Make>
Kernel with_type(DType type, const Make& make) {
  switch (type) {
    case DType::bf16:
      return make(__nv_bfloat16{});
    case DType::f16:
      return make(__half{});
    case DType::f32:
      return make(float{});
    case DType::e4m3:
    case DType::e5m2:
    case DType::i32:
    case DType::u8:
      break;
  }
  throw std::logic_error("a kernel was given a type that it does not compute in");
}

inline float* workspace_floats(Index count, const Context& context) {
  const Tensor& workspace = context.addresses.workspace;
  if (count * size_of(DType::f32) > workspace.bytes()) throw std::logic_error("a kernel's workspace is too small");
  return context.addresses.of<float>(workspace);
}

}  // namespace gpuaccept::models::cuda
