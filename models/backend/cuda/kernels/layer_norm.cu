// Layer norm and RMSNorm. A block holds one row at a time in its registers, so each tensor is read once.
#include "models/backend/cuda/kernels/writers.cuh"

namespace gpuaccept::models::cuda {
namespace {

/// A block's rows come in the writer's runs.
template <typename Writer>
__device__ Index next_block_row(Index row) {
  return row + 1 + (row % Writer::run == Writer::run - 1 ? (gridDim.x - 1) * Writer::run : 0);
}

template <typename Writer>
__global__ void __launch_bounds__(most_block_threads)
    normalise_rows(const typename Writer::Element* __restrict__ x, const float* scale, const float* shift,
                   Destination y, float* __restrict__ statistics) {
  const Index width = y.width;
  Writer writer(y);
  const Index column = static_cast<Index>(threadIdx.x) * pack_width;
  const bool inside = column < width;
  const Pack factor = inside ? load(scale + column) : Pack{};
  const Pack offset = inside && shift != nullptr ? load(shift + column) : Pack{};
  const float per_column = 1 / static_cast<float>(width);
  for (Index row = blockIdx.x * Writer::run; row < y.rows; row = next_block_row<Writer>(row)) {
    Pack values = inside ? load(x + row * width + column) : Pack{};
    float sum = 0;
    for (int i = 0; i < pack_width; ++i) sum += values[i];
    const float mean = shift == nullptr ? 0 : block_sum(sum, 0).x * per_column;
    float squares = 0;
    for (int i = 0; i < pack_width; ++i) squares += (values[i] - mean) * (values[i] - mean);
    const float inverse_deviation = 1 / sqrtf(block_sum(inside ? squares : 0, 0).x * per_column + norm_epsilon);
    for (int i = 0; i < pack_width; ++i) values[i] = (values[i] - mean) * inverse_deviation * factor[i] + offset[i];
    if (inside) writer.put(row, column, values);
    if (threadIdx.x == 0) {
      statistics[2 * row] = mean;
      statistics[2 * row + 1] = inverse_deviation;
    }
  }
  writer.finish();
}

/// Each block also leaves its rows' share of dscale and dshift in `partials`, which is [2, blocks, width].
template <typename Writer, typename T = typename Writer::Element>
__global__ void __launch_bounds__(most_block_threads)
    row_norm_gradients(const T* __restrict__ x, const T* __restrict__ dy, const T* __restrict__ residual_dx,
                       bool centred, const float* scale, const float* __restrict__ statistics, Destination dx,
                       float* partials) {
  const Index width = dx.width;
  Writer writer(dx);
  const Index column = static_cast<Index>(threadIdx.x) * pack_width;
  const bool inside = column < width;
  const Pack factor = inside ? load(scale + column) : Pack{};
  const float per_column = 1 / static_cast<float>(width);
  Pack dscale{};
  Pack dshift{};
  for (Index row = blockIdx.x * Writer::run; row < dx.rows; row = next_block_row<Writer>(row)) {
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
    const float2 along = block_sum(centred ? along_ones : 0, along_x);
    for (int i = 0; i < pack_width; ++i) {
      gradient[i] = inverse_deviation * (gradient[i] - (along.x + normalised[i] * along.y) * per_column);
    }
    if (inside && residual_dx != nullptr) gradient += load(residual_dx + row * width + column);
    if (inside) writer.put(row, column, gradient);
  }
  writer.finish();
  if (!inside) return;
  store(partials + blockIdx.x * width + column, dscale);
  if (centred) store(partials + (gridDim.x + blockIdx.x) * width + column, dshift);
}

int row_threads(Index width) {
  const Index threads = round_up(width / pack_width, warp_threads);
  if (threads > most_block_threads) throw std::logic_error("a norm takes rows of at most 4,096 values");
  return static_cast<int>(threads);
}

dim3 row_blocks(Index rows, const Context& context) {
  return {static_cast<unsigned>(std::min(rows, Index{8} * context.multiprocessors))};
}

}  // namespace

Kernel prepare(const LayerNorm& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_writer<__NV_E4M3>(op.x.type, op.cast, [&]<typename Writer>(Writer*) {
    return bind_kernel(normalise_rows<Writer>, row_blocks(op.rows / Writer::run, context), row_threads(op.width),
                       at.of<typename Writer::Element>(op.x), at.of<float>(op.scale), at.of<float>(op.shift),
                       destination_of(op.rows, op.width, op.y, op.cast, context), at.of<float>(op.statistics));
  });
}

Kernel prepare(const LayerNormBackward& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_writer<__NV_E5M2>(op.x.type, op.cast, [&]<typename Writer>(Writer*) {
    using T = typename Writer::Element;
    const dim3 blocks = row_blocks(op.rows / Writer::run, context);
    float* partials = workspace_floats(2 * op.width * blocks.x, context);
    return in_order(
        {bind_kernel(row_norm_gradients<Writer>, blocks, row_threads(op.width), at.of<T>(op.x), at.of<T>(op.dy),
                     at.of<T>(op.residual_dx), static_cast<bool>(op.dshift), at.of<float>(op.scale),
                     at.of<float>(op.statistics), destination_of(op.rows, op.width, op.dx, op.cast, context), partials),
         finish_column_sums(partials, blocks.x, op.width, at.of<float>(op.dscale), at.of<float>(op.dshift))});
  });
}

}  // namespace gpuaccept::models::cuda
