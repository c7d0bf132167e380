#pragma once

#include "models/backend/cuda/kernels/reduce.cuh"

namespace gpuaccept::models::cuda {

/// Routes as a kernel takes them.
struct DeviceRoutes : RoutingShape {
  DeviceRoutes(const Routes& routes, const Context& context)
      : RoutingShape(routes.shape),
        expert_of_choice(context.addresses.of<std::int32_t>(routes.experts)),
        weight_of_choice(context.addresses.of<float>(routes.weights)),
        row_of_choice(context.addresses.of<std::int32_t>(routes.rows)),
        choice_of_row(context.addresses.of<std::int32_t>(routes.choices)) {}

  /// In 32 bits, since a division in 64 is slow.
  __device__ Index token_of(std::int32_t choice) const { return choice / static_cast<std::int32_t>(top_k); }

  std::int32_t* expert_of_choice;
  float* weight_of_choice;
  std::int32_t *row_of_choice, *choice_of_row;
};

// For a kernel in which each warp takes one token, or one row, at a time.
inline Grid warp_grid(Index items, const Context& context) { return grid_for(items * warp_threads, context); }
__device__ inline Index grid_warp() { return grid_thread() / warp_threads; }
__device__ inline Index grid_warps() { return grid_threads() / warp_threads; }

}  // namespace gpuaccept::models::cuda
