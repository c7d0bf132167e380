// Max pooling gives a block to each row of pixels, so that a thread finds its place with 32-bit divisions.
#include "models/backend/cuda/kernels/pack.cuh"

namespace gpuaccept::models::cuda {
namespace {

struct PoolShape {
  explicit PoolShape(const Window& window)
      : in_size(static_cast<int>(window.in_size)),
        out_size(static_cast<int>(window.out_size())),
        channels(static_cast<int>(window.in_channels)),
        kernel(static_cast<int>(window.kernel)),
        stride(static_cast<int>(window.stride)),
        padding(static_cast<int>(window.padding())) {}

  __device__ Index offset(Index image, int size, int row, int column, int channel) const {
    return ((image * size + row) * size + column) * channels + channel;
  }

  /// The windows that cover an input row or column are [first_window, end_window).
  __device__ int first_window(int place) const {
    return place + padding < kernel ? 0 : (place + padding - kernel) / stride + 1;
  }
  __device__ int end_window(int place) const {
    const int end = (place + padding) / stride + 1;
    return end < out_size ? end : out_size;
  }

  int in_size, out_size, channels, kernel, stride, padding;
};

/// The eight winners of a pack, one byte each, moved as one word.
using Winners = unsigned long long;

template <typename T>
__global__ void pool_maxima(const T* __restrict__ x, PoolShape shape, T* __restrict__ y, Winners* __restrict__ winner) {
  const Index image = blockIdx.x / shape.out_size;
  const int out_row = static_cast<int>(blockIdx.x % shape.out_size);
  const int packs = shape.channels / pack_width;
  for (int item = static_cast<int>(threadIdx.x); item < shape.out_size * packs; item += block_threads) {
    const int out_column = item / packs;
    const int channel = item % packs * pack_width;
    Pack best;
    unsigned places[pack_width] = {};
    for (int i = 0; i < pack_width; ++i) best[i] = -INFINITY;
    for (int down = 0; down < shape.kernel; ++down) {
      for (int across = 0; across < shape.kernel; ++across) {
        const int row = out_row * shape.stride - shape.padding + down;
        const int column = out_column * shape.stride - shape.padding + across;
        if (row < 0 || row >= shape.in_size || column < 0 || column >= shape.in_size) continue;
        const Pack values = load(x + shape.offset(image, shape.in_size, row, column, channel));
        for (int i = 0; i < pack_width; ++i) {
          if (values[i] <= best[i]) continue;
          best[i] = values[i];
          places[i] = down * shape.kernel + across;
        }
      }
    }
    const Index at = shape.offset(image, shape.out_size, out_row, out_column, channel);
    store(y + at, best);
    Winners word = 0;
    for (int i = 0; i < pack_width; ++i) word |= static_cast<Winners>(places[i]) << 8 * i;
    winner[at / pack_width] = word;
  }
}

/// Each input gathers from the windows that it won, so nothing is zeroed first and nothing is added atomically.
template <typename T>
__global__ void gather_pooled_gradients(const T* __restrict__ dy, const T* __restrict__ second_dy,
                                        const Winners* __restrict__ winner, PoolShape shape, T* __restrict__ dx) {
  const Index image = blockIdx.x / shape.in_size;
  const int row = static_cast<int>(blockIdx.x % shape.in_size);
  const int packs = shape.channels / pack_width;
  for (int item = static_cast<int>(threadIdx.x); item < shape.in_size * packs; item += block_threads) {
    const int column = item / packs;
    const int channel = item % packs * pack_width;
    Pack sum{};
    for (int out_row = shape.first_window(row); out_row < shape.end_window(row); ++out_row) {
      for (int out_column = shape.first_window(column); out_column < shape.end_window(column); ++out_column) {
        const int place = (row + shape.padding - out_row * shape.stride) * shape.kernel + column + shape.padding -
                          out_column * shape.stride;
        const Index at = shape.offset(image, shape.out_size, out_row, out_column, channel);
        const Winners word = winner[at / pack_width];
        const Pack gradient = load_sum(dy, second_dy, at);
        for (int i = 0; i < pack_width; ++i)
          sum[i] += static_cast<int>(word >> 8 * i & 0xff) == place ? gradient[i] : 0;
      }
    }
    store(dx + shape.offset(image, shape.in_size, row, column, channel), sum);
  }
}

template <typename T>
__global__ void average_pixels(const T* __restrict__ images, Index batch, Index pixels, Index channels,
                               T* __restrict__ means) {
  for (Index at = grid_thread() * pack_width; at < batch * channels; at += grid_threads() * pack_width) {
    const T* first = images + at / channels * pixels * channels + at % channels;
    Pack sum{};
#pragma unroll 8
    for (Index pixel = 0; pixel < pixels; ++pixel) sum += load(first + pixel * channels);
    for (int i = 0; i < pack_width; ++i) sum[i] /= static_cast<float>(pixels);
    store(means + at, sum);
  }
}

template <typename T>
__global__ void spread_over_pixels(const T* __restrict__ means, Index batch, Index pixels, Index channels,
                                   T* __restrict__ images) {
  for (Index at = grid_thread() * pack_width; at < batch * pixels * channels; at += grid_threads() * pack_width) {
    Pack share = load(means + at / (pixels * channels) * channels + at % channels);
    for (int i = 0; i < pack_width; ++i) share[i] /= static_cast<float>(pixels);
    store(images + at, share);
  }
}

}  // namespace

Kernel prepare(const MaxPool& op, const Context& context) {
  const Addresses& at = context.addresses;
  const dim3 rows{static_cast<unsigned>(op.window.batch * op.window.out_size())};
  return with_type(op.x.type, [&]<typename T>(T) {
    return bind_kernel(pool_maxima<T>, rows, block_threads, at.of<T>(op.x), PoolShape(op.window), at.of<T>(op.y),
                       at.of<Winners>(op.winner));
  });
}

Kernel prepare(const MaxPoolBackward& op, const Context& context) {
  const Addresses& at = context.addresses;
  const dim3 rows{static_cast<unsigned>(op.window.batch * op.window.in_size)};
  return with_type(op.dx.type, [&]<typename T>(T) {
    return bind_kernel(gather_pooled_gradients<T>, rows, block_threads, at.of<T>(op.dy), at.of<T>(op.second_dy),
                       at.of<Winners>(op.winner), PoolShape(op.window), at.of<T>(op.dx));
  });
}

Kernel prepare(const AveragePool& op, const Context& context) {
  const Tensor& from = op.backward ? op.means : op.images;
  const Tensor& to = op.backward ? op.images : op.means;
  return with_type(from.type, [&]<typename T>(T) {
    return bind_kernel(op.backward ? spread_over_pixels<T> : average_pixels<T>,
                       grid_for(to.count / pack_width, context), context.addresses.of<T>(from), op.batch, op.pixels,
                       op.channels, context.addresses.of<T>(to));
  });
}

}  // namespace gpuaccept::models::cuda
