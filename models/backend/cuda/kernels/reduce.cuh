#pragma once

#include "models/backend/cuda/kernels/pack.cuh"

// Sums across threads, always in the same order. Every thread of the warp or block must make each call.
namespace gpuaccept::models::cuda {

inline constexpr unsigned whole_warp = 0xffffffff;

__device__ inline float warp_sum(float value) {
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(whole_warp, value, distance);
  }
  return value;
}

__device__ inline float warp_max(float value) {
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(whole_warp, value, distance));
  }
  return value;
}

/// Two sums for the price of one, given to every thread.
__device__ inline float2 block_sum(float first, float second) {
  __shared__ float2 by_warp[most_block_threads / warp_threads];
  const float2 own{warp_sum(first), warp_sum(second)};
  if (warp_lane() == 0) by_warp[threadIdx.x / warp_threads] = own;
  __syncthreads();
  float2 total{0, 0};
  for (unsigned warp = 0; warp < blockDim.x / warp_threads; ++warp) {
    total.x += by_warp[warp].x;
    total.y += by_warp[warp].y;
  }
  __syncthreads();  // the next call overwrites by_warp
  return total;
}

// Summing the columns of [rows, columns] takes two kernels. In the first, a block covers 64 columns, which is a whole
// cache line of each row, and a slice of the rows; it leaves one partial sum for each column. The second adds those.
inline constexpr int tile_packs = 8;
inline constexpr int tile_columns = tile_packs * pack_width;
inline constexpr int tile_rows = block_threads / tile_packs;

/// x counts tiles of columns, and y slices of rows: as many as fill the GPU, however narrow the matrix is.
inline dim3 tile_grid(Index rows, Index columns, int blocks_per_sm, const Context& context) {
  const Index tiles = divide_up(columns, tile_columns);
  const Index slices =
      std::min(divide_up(rows, tile_rows), divide_up(Index{blocks_per_sm} * context.multiprocessors, tiles));
  return {static_cast<unsigned>(tiles), static_cast<unsigned>(slices)};
}

/// A thread's place in that grid.
struct TileThread {
  __device__ TileThread()
      : column(static_cast<Index>(blockIdx.x) * tile_columns +
               static_cast<Index>(threadIdx.x % tile_packs) * pack_width),
        first_row(static_cast<Index>(blockIdx.y) * tile_rows + threadIdx.x / tile_packs),
        row_step(static_cast<Index>(gridDim.y) * tile_rows) {}

  Index column, first_row, row_step;
};

/// Adds the block's sums, and stores them in this slice's row of `partials`, which is [slices, columns].
__device__ inline void store_tile_sums(Pack sums, float* partials, Index columns) {
  __shared__ float by_warp[block_warps][tile_columns];
  for (int i = 0; i < pack_width; ++i) {
    for (int distance = tile_packs; distance < warp_threads; distance *= 2) {
      sums[i] += __shfl_xor_sync(whole_warp, sums[i], distance);
    }
    if (warp_lane() < tile_packs) by_warp[threadIdx.x / warp_threads][warp_lane() * pack_width + i] = sums[i];
  }
  __syncthreads();
  const Index column = static_cast<Index>(blockIdx.x) * tile_columns + threadIdx.x;
  if (threadIdx.x < tile_columns && column < columns) {
    float total = 0;
    for (const auto& of_warp : by_warp) total += of_warp[threadIdx.x];
    partials[blockIdx.y * columns + column] = total;
  }
  __syncthreads();  // the next call overwrites by_warp
}

/// The second kernel has a warp for each column.
inline dim3 column_grid(Index columns) { return {static_cast<unsigned>(divide_up(columns, block_warps))}; }
__device__ inline Index warp_column() { return grid_thread() / warp_threads; }

__device__ inline float sum_partials(const float* partials, Index slices, Index columns) {
  float sum = 0;
  for (Index slice = warp_lane(); slice < slices; slice += warp_threads)
    sum += partials[slice * columns + warp_column()];
  return warp_sum(sum);
}

/// The second kernel, where nothing more is to be done with the sums. `partials` is [sets, slices, columns], with one
/// set, or two if `second` is given.
Kernel finish_column_sums(const float* partials, Index slices, Index columns, float* first, float* second = nullptr);

}  // namespace gpuaccept::models::cuda
