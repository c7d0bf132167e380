// Softmax, with a warp for each row. The passes after the first find the row in the cache.
#include "models/backend/cuda/kernels/reduce.cuh"

namespace gpuaccept::models::cuda {
namespace {

constexpr Index warp_span = Index{warp_threads} * pack_width;

__device__ Index lane_column() { return static_cast<Index>(warp_lane()) * pack_width; }
__device__ Index first_warp_row() { return grid_thread() / warp_threads; }
__device__ Index warp_row_step() { return grid_threads() / warp_threads; }

/// A pack of a row whose first `count` values matter. The rest may be anything, and read as `outside`.
template <typename T>
__device__ Pack load_within(const T* row, Index column, Index count, float outside) {
  Pack values = column < count ? load(row + column) : Pack{};
  for (int i = 0; i < pack_width; ++i) values[i] = column + i < count ? values[i] : outside;
  return values;
}

template <typename T>
__device__ float log_sum_exp(const T* row, Index count) {
  float largest = -INFINITY;
  for (Index column = lane_column(); column < count; column += warp_span) {
    const Pack values = load_within(row, column, count, -INFINITY);
    for (int i = 0; i < pack_width; ++i) largest = fmaxf(largest, values[i]);
  }
  largest = warp_max(largest);
  float sum = 0;
  for (Index column = lane_column(); column < count; column += warp_span) {
    const Pack values = load_within(row, column, count, -INFINITY);
    for (int i = 0; i < pack_width; ++i) sum += expf(values[i] - largest);
  }
  return largest + logf(warp_sum(sum));
}

template <typename T>
__device__ Pack probabilities(const T* row, Index column, Index count, float normaliser) {
  Pack values = load_within(row, column, count, -INFINITY);
  for (int i = 0; i < pack_width; ++i) values[i] = expf(values[i] - normaliser);
  return values;
}

template <typename T>
__global__ void causal_softmax(const T* __restrict__ x, Index rows, Index positions, Index row_stride,
                               T* __restrict__ y) {
  for (Index row = first_warp_row(); row < rows; row += warp_row_step()) {
    const Index seen = row % positions + 1;
    const float normaliser = log_sum_exp(x + row * row_stride, seen);
    for (Index column = lane_column(); column < row_stride; column += warp_span) {
      store(y + row * row_stride + column, probabilities(x + row * row_stride, column, seen, normaliser));
    }
  }
}

template <typename T>
__global__ void causal_softmax_gradient(const T* __restrict__ y, const T* __restrict__ dy, Index rows, Index positions,
                                        Index row_stride, T* __restrict__ dx) {
  for (Index row = first_warp_row(); row < rows; row += warp_row_step()) {
    const Index seen = row % positions + 1;
    const Index first = row * row_stride;
    float dot = 0;
    for (Index column = lane_column(); column < seen; column += warp_span) {
      const Pack weights = load(y + first + column);
      const Pack gradient = load_within(dy + first, column, seen, 0);
      for (int i = 0; i < pack_width; ++i) dot += weights[i] * gradient[i];
    }
    dot = warp_sum(dot);
    for (Index column = lane_column(); column < row_stride; column += warp_span) {
      const Pack weights = load_within(y + first, column, seen, 0);
      Pack gradient = load_within(dy + first, column, seen, 0);
      for (int i = 0; i < pack_width; ++i) gradient[i] = weights[i] * (gradient[i] - dot);
      store(dx + first + column, gradient);
    }
  }
}

template <typename T>
__global__ void cross_entropy(const T* __restrict__ logits, const std::int32_t* labels, Index rows, Index classes,
                              Index row_stride, float gradient_scale, float* row_losses, T* __restrict__ dlogits) {
  for (Index row = first_warp_row(); row < rows; row += warp_row_step()) {
    const T* scores = logits + row * row_stride;
    const Index label = labels[row];
    const float normaliser = log_sum_exp(scores, classes);
    if (warp_lane() == 0) row_losses[row] = normaliser - static_cast<float>(scores[label]);
    for (Index column = lane_column(); column < row_stride; column += warp_span) {
      Pack gradient = probabilities(scores, column, classes, normaliser);
      for (int i = 0; i < pack_width; ++i) gradient[i] = (gradient[i] - (column + i == label ? 1 : 0)) * gradient_scale;
      store(dlogits + row * row_stride + column, gradient);
    }
  }
}

__global__ void mean_of_rows(const float* row_losses, Index rows, float* loss) {
  float sum = 0;
  for (Index row = threadIdx.x; row < rows; row += block_threads) sum += row_losses[row];
  sum = block_sum(sum, 0).x;
  if (threadIdx.x == 0) *loss = sum / static_cast<float>(rows);
}

}  // namespace

Kernel prepare(const CausalSoftmax& op, const Context& context) {
  const Addresses& at = context.addresses;
  const Index rows = op.matrices * op.positions;
  return with_type(op.x.type, [&]<typename T>(T) {
    return bind_kernel(causal_softmax<T>, grid_for(rows * warp_threads, context), at.of<T>(op.x), rows, op.positions,
                       op.row_stride, at.of<T>(op.y));
  });
}

Kernel prepare(const CausalSoftmaxBackward& op, const Context& context) {
  const Addresses& at = context.addresses;
  const Index rows = op.matrices * op.positions;
  return with_type(op.y.type, [&]<typename T>(T) {
    return bind_kernel(causal_softmax_gradient<T>, grid_for(rows * warp_threads, context), at.of<T>(op.y),
                       at.of<T>(op.dy), rows, op.positions, op.row_stride, at.of<T>(op.dx));
  });
}

Kernel prepare(const CrossEntropy& op, const Context& context) {
  const Addresses& at = context.addresses;
  auto* row_losses = at.of<float>(op.row_losses);
  return with_type(op.logits.type, [&]<typename T>(T) {
    return in_order({bind_kernel(cross_entropy<T>, grid_for(op.rows * warp_threads, context), at.of<T>(op.logits),
                                 at.of<std::int32_t>(op.labels), op.rows, op.classes, op.row_stride,
                                 op.loss_scale / static_cast<float>(op.rows), row_losses, at.of<T>(op.dlogits)),
                     bind_kernel(mean_of_rows, dim3{1}, block_threads, row_losses, op.rows, at.of<float>(op.loss))});
  });
}

}  // namespace gpuaccept::models::cuda
