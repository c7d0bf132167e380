// Layer norm and RMSNorm. A block holds whole rows in its registers, so each tensor is read once. It cannot hold the 32
// rows that fill a sector of the transposed FP8 form, so a second kernel makes that form from the plain one.
#include "models/backend/cuda/kernels/writers.cuh"

namespace gpuaccept::models::cuda {
namespace {

/// A block normalises this many rows at once, while as many more are on their way from memory.
template <typename T>
constexpr int rows_at_once = packs_in_flight<T> / 2;

template <typename Writer, typename T = typename Writer::Element>
__global__ void __launch_bounds__(most_block_threads, 1)
    normalise_rows(const T* __restrict__ x, const float* scale, const float* shift, Destination y,
                   float* __restrict__ statistics) {
  constexpr int height = rows_at_once<T>;
  const Index width = y.width;
  const Index column = static_cast<Index>(threadIdx.x) * pack_width;
  const bool inside = column < width;
  const auto own_rows = [&](Index first) { return inside ? count_before<height>(first, y.rows) : 0; };
  const auto fetch_rows = [&](Index first) { return fetch<height>(x, first * width + column, width, own_rows(first)); };
  const Index step = Index{gridDim.x} * height;
  auto next_rows = fetch_rows(Index{blockIdx.x} * height);
  Writer writer(y);
  const Pack factor = inside ? load(scale + column) : Pack{};
  const Pack offset = inside && shift != nullptr ? load(shift + column) : Pack{};
  const float per_column = 1 / static_cast<float>(width);
  for (Index first = Index{blockIdx.x} * height; first < y.rows; first += step) {
    const auto rows = next_rows;
    next_rows = fetch_rows(first + step);
    float means[height] = {};
    if (shift != nullptr) {
#pragma unroll
      for (int down = 0; down < height; ++down) {
        const Pack row = rows[down];
        for (const float value : row.values) means[down] += value;
      }
      block_sums(means);
      for (float& mean : means) mean *= per_column;
    }
    float squares[height] = {};
#pragma unroll
    for (int down = 0; down < height; ++down) {
      const Pack row = rows[down];
      for (const float value : row.values) squares[down] += (value - means[down]) * (value - means[down]);
      if (!inside) squares[down] = 0;
    }
    block_sums(squares);
#pragma unroll
    for (int down = 0; down < height; ++down) {
      if (down >= own_rows(first)) break;
      const float inverse_deviation = rsqrtf(squares[down] * per_column + norm_epsilon);
      Pack values = rows[down];
      for (int i = 0; i < pack_width; ++i)
        values[i] = (values[i] - means[down]) * inverse_deviation * factor[i] + offset[i];
      writer.put((first + down) * width + column, values);
      if (threadIdx.x == 0) {
        statistics[2 * (first + down)] = means[down];
        statistics[2 * (first + down) + 1] = inverse_deviation;
      }
    }
  }
  writer.finish();
}

/// Each block also leaves its rows' share of dscale and dshift in `partials`, which is [2, blocks, width].
template <typename Writer, typename T = typename Writer::Element>
__global__ void __launch_bounds__(most_block_threads, 1)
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
  for (Index row = blockIdx.x; row < dx.rows; row += gridDim.x) {
    const Index at = row * width + column;
    // The residual is wanted last, but its load too starts before the barriers.
    const auto input = fetch_if(inside, x, at);
    const auto incoming = fetch_if(inside, dy, at);
    const auto residual = fetch_if(inside && residual_dx != nullptr, residual_dx, at);
    const float mean = statistics[2 * row];
    const float inverse_deviation = statistics[2 * row + 1];
    Pack normalised = input.widened();
    Pack gradient = incoming.widened();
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
    float along[] = {centred ? along_ones : 0, along_x};
    block_sums(along);
    for (int i = 0; i < pack_width; ++i) {
      gradient[i] = inverse_deviation * (gradient[i] - (along[0] + normalised[i] * along[1]) * per_column);
    }
    gradient += residual.widened();
    if (inside) writer.put(at, gradient);
  }
  writer.finish();
  if (!inside) return;
  store(partials + blockIdx.x * width + column, dscale);
  if (centred) store(partials + (gridDim.x + blockIdx.x) * width + column, dshift);
}

int row_threads(Index width) {
  static_assert(widest_norm == most_block_threads * pack_width);
  if (width > widest_norm) throw std::logic_error("a norm's rows are too wide");
  return static_cast<int>(round_up(width / pack_width, warp_threads));
}

/// Up to eight blocks for an SM, but no more than its 2,048 threads: each block of the gradient writes partial sums.
dim3 row_blocks(Index turns, Index width, const Context& context) {
  const Index for_each_sm = std::min(8, 2048 / row_threads(width));
  return {static_cast<unsigned>(std::min(turns, for_each_sm * context.multiprocessors))};
}

Kernel then_transposed(const Kernel& pass, const Destination& to) {
  if (to.transposed == nullptr) return pass;
  if (to.plain == nullptr) throw std::logic_error("a norm makes its transposed FP8 form from the plain one");
  return in_order({pass, bind_transposition(to.plain, to.rows, to.width, to.transposed)});
}

}  // namespace

Kernel prepare(const LayerNorm& op, const Context& context) {
  const Addresses& at = context.addresses;
  const Destination y = destination_of(op.rows, op.width, op.y, op.cast, context);
  return with_writer<__NV_E4M3>(op.x.type, op.cast, [&]<typename Writer>(Writer*) {
    using T = typename Writer::Element;
    const dim3 blocks = row_blocks(divide_up(op.rows, rows_at_once<T>), op.width, context);
    return then_transposed(bind_kernel(normalise_rows<Writer>, blocks, row_threads(op.width), at.of<T>(op.x),
                                       at.of<float>(op.scale), at.of<float>(op.shift), y, at.of<float>(op.statistics)),
                           y);
  });
}

Kernel prepare(const LayerNormBackward& op, const Context& context) {
  const Addresses& at = context.addresses;
  const Destination dx = destination_of(op.rows, op.width, op.dx, op.cast, context);
  const dim3 blocks = row_blocks(op.rows, op.width, context);
  float* partials = workspace_floats(2 * op.width * blocks.x, context);
  const Kernel gradients = with_writer<__NV_E5M2>(op.x.type, op.cast, [&]<typename Writer>(Writer*) {
    using T = typename Writer::Element;
    return bind_kernel(row_norm_gradients<Writer>, blocks, row_threads(op.width), at.of<T>(op.x), at.of<T>(op.dy),
                       at.of<T>(op.residual_dx), static_cast<bool>(op.dshift), at.of<float>(op.scale),
                       at.of<float>(op.statistics), dx, partials);
  });
  return in_order({then_transposed(gradients, dx),
                   finish_column_sums(partials, blocks.x, op.width, at.of<float>(op.dscale), at.of<float>(op.dshift))});
}

}  // namespace gpuaccept::models::cuda
