// Layer norm. A block holds one row at a time in its registers, so each tensor is read once.
#include "models/backend/cuda/kernels/reduce.cuh"

namespace gpuaccept::models::cuda {
namespace {

template <typename T>
__global__ void normalise_rows(const T* __restrict__ x, Index rows, Index width, const float* scale, const float* shift,
                               T* __restrict__ y, float* __restrict__ statistics) {
  const Index column = static_cast<Index>(threadIdx.x) * pack_width;
  const bool inside = column < width;
  const Pack factor = inside ? load(scale + column) : Pack{};
  const Pack offset = inside ? load(shift + column) : Pack{};
  const float per_column = 1 / static_cast<float>(width);
  for (Index row = blockIdx.x; row < rows; row += gridDim.x) {
    Pack values = inside ? load(x + row * width + column) : Pack{};
    float sum = 0;
    for (int i = 0; i < pack_width; ++i) sum += values[i];
    const float mean = block_sum(sum, 0).x * per_column;
    float squares = 0;
    for (int i = 0; i < pack_width; ++i) squares += (values[i] - mean) * (values[i] - mean);
    const float inverse_deviation = 1 / sqrtf(block_sum(inside ? squares : 0, 0).x * per_column + norm_epsilon);
    for (int i = 0; i < pack_width; ++i) values[i] = (values[i] - mean) * inverse_deviation * factor[i] + offset[i];
    if (inside) store(y + row * width + column, values);
    if (threadIdx.x == 0) {
      statistics[2 * row] = mean;
      statistics[2 * row + 1] = inverse_deviation;
    }
  }
}

/// Each block also leaves its rows' share of dscale and dshift in `partials`, which is [2, blocks, width].
template <typename T>
__global__ void row_norm_gradients(const T* __restrict__ x, const T* __restrict__ dy, Index rows, Index width,
                                   const float* scale, const float* __restrict__ statistics, T* __restrict__ dx,
                                   float* partials) {
  const Index column = static_cast<Index>(threadIdx.x) * pack_width;
  const bool inside = column < width;
  const Pack factor = inside ? load(scale + column) : Pack{};
  const float per_column = 1 / static_cast<float>(width);
  Pack dscale{};
  Pack dshift{};
  for (Index row = blockIdx.x; row < rows; row += gridDim.x) {
    const float mean = statistics[2 * row];
    const float inverse_deviation = statistics[2 * row + 1];
    Pack normalised = inside ? load(x + row * width + column) : Pack{};
    Pack gradient = inside ? load(dy + row * width + column) : Pack{};
    dshift += gradient;
    float along_ones = 0;
    float along_x = 0;
    for (int i = 0; i < pack_width; ++i) {
      normalised[i] = (normalised[i] - mean) * inverse_deviation;
      dscale[i] += gradient[i] * normalised[i];
      gradient[i] *= factor[i];
      along_ones += gradient[i];
      along_x += gradient[i] * normalised[i];
    }
    const float2 along = block_sum(along_ones, along_x);
    for (int i = 0; i < pack_width; ++i) {
      gradient[i] = inverse_deviation * (gradient[i] - (along.x + normalised[i] * along.y) * per_column);
    }
    if (inside) store(dx + row * width + column, gradient);
  }
  if (!inside) return;
  store(partials + blockIdx.x * width + column, dscale);
  store(partials + (gridDim.x + blockIdx.x) * width + column, dshift);
}

int row_threads(Index width) {
  const Index threads = round_up(width / pack_width, warp_threads);
  if (threads > block_threads) throw std::logic_error("layer norm takes rows of at most 2,048 values");
  return static_cast<int>(threads);
}

dim3 row_blocks(Index rows, const Context& context) {
  return {static_cast<unsigned>(std::min(rows, Index{8} * context.multiprocessors))};
}

}  // namespace

Kernel prepare(const LayerNorm& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_type(op.x.type, [&]<typename T>(T) {
    return bind_kernel(normalise_rows<T>, row_blocks(op.rows, context), row_threads(op.width), at.of<T>(op.x), op.rows,
                       op.width, at.of<float>(op.scale), at.of<float>(op.shift), at.of<T>(op.y),
                       at.of<float>(op.statistics));
  });
}

Kernel prepare(const LayerNormBackward& op, const Context& context) {
  const Addresses& at = context.addresses;
  const dim3 blocks = row_blocks(op.rows, context);
  float* partials = workspace_floats(2 * op.width * blocks.x, context);
  return with_type(op.x.type, [&]<typename T>(T) {
    return in_order(
        {bind_kernel(row_norm_gradients<T>, blocks, row_threads(op.width), at.of<T>(op.x), at.of<T>(op.dy), op.rows,
                     op.width, at.of<float>(op.scale), at.of<float>(op.statistics), at.of<T>(op.dx), partials),
         finish_column_sums(partials, blocks.x, op.width, at.of<float>(op.dscale), at.of<float>(op.dshift))});
  });
}

}  // namespace gpuaccept::models::cuda
