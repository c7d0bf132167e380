// Tokens on their way to their experts and back. Every pass gathers: a thread reads wherever its result needs, and
// writes only that result. So each is one pass, and none needs an atomic.
#include "models/backend/cuda/kernels/routes.cuh"

namespace gpuaccept::models::cuda {
namespace {

/// The columns that a warp covers with one pack in each lane.
constexpr int warp_columns = warp_threads * pack_width;

/// How many of a lane's next `Count` packs, from `column` on, are inside a row.
template <int Count>
__device__ int packs_inside(Index column, Index width) {
  return count_before<Count>(0, divide_up(width - column, warp_columns));
}

template <typename T>
__global__ void permute_rows(DeviceRoutes routes, Index width, const T* __restrict__ x, T* __restrict__ y) {
  constexpr int at_once = packs_in_flight<T>;
  for (Index row = grid_warp(); row < routes.rows(); row += grid_warps()) {
    const std::int32_t choice = routes.choice_of_row[row];
    const Index source = routes.token_of(choice) * width;
    for (Index column = Index{warp_lane()} * pack_width; column < width; column += Index{at_once} * warp_columns) {
      const int inside = packs_inside<at_once>(column, width);
      const auto packs = fetch<at_once>(x, source + column, warp_columns, choice == unrouted ? 0 : inside);
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        if (i < inside) store(y + row * width + column + Index{i} * warp_columns, packs[i]);
      }
    }
  }
}

/// A block for each token. A thread sums one pack of that token's rows, in the order of its choices.
template <typename T>
__global__ void combine_rows(DeviceRoutes routes, Index width, bool weighted, const T* __restrict__ x,
                             const T* __restrict__ addend, T* __restrict__ y) {
  constexpr int at_once = packs_in_flight<T>;
  const Index token = blockIdx.x;
  const Index end = (token + 1) * routes.top_k;
  for (Index column = Index{threadIdx.x} * pack_width; column < width; column += Index{blockDim.x} * pack_width) {
    Pack sum = fetch_if(addend != nullptr, addend, token * width + column).widened();
    for (Index first = token * routes.top_k; first < end; first += at_once) {
      StoredPack<T> rows[at_once];
      float weights[at_once];
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        const Index row = first + i < end ? routes.row_of_choice[first + i] : unrouted;
        rows[i] = fetch_if(row != unrouted, x, row * width + column);
        weights[i] = weighted && row != unrouted ? routes.weight_of_choice[first + i] : 1;
      }
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        const Pack values = rows[i].widened();
        for (int c = 0; c < pack_width; ++c) sum[c] += weights[i] * values[c];
      }
    }
    store(y + token * width + column, sum);
  }
}

template <typename T>
__global__ void combine_gradients(DeviceRoutes routes, Index width, const T* __restrict__ x, const T* __restrict__ dy,
                                  T* __restrict__ dx, float* __restrict__ dweights) {
  constexpr int at_once = packs_in_flight<T> / 2;  // of each of the two inputs
  for (Index row = grid_warp(); row < routes.rows(); row += grid_warps()) {
    const std::int32_t choice = routes.choice_of_row[row];
    const float weight = choice == unrouted ? 0 : routes.weight_of_choice[choice];
    const Index source = routes.token_of(choice) * width;
    float dot = 0;
    for (Index column = Index{warp_lane()} * pack_width; column < width; column += Index{at_once} * warp_columns) {
      const int inside = packs_inside<at_once>(column, width);
      const int wanted = choice == unrouted ? 0 : inside;
      const auto results = fetch<at_once>(x, row * width + column, warp_columns, wanted);
      const auto incoming = fetch<at_once>(dy, source + column, warp_columns, wanted);
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        const Pack result = results[i];
        Pack gradient = incoming[i];
        for (int c = 0; c < pack_width; ++c) {
          dot += gradient[c] * result[c];
          gradient[c] *= weight;
        }
        if (i < inside) store(dx + row * width + column + Index{i} * warp_columns, gradient);
      }
    }
    dot = warp_sum(dot);
    if (warp_lane() == 0) dweights[row] = dot;
  }
}

}  // namespace

Kernel prepare(const Permute& op, const Context& context) {
  const Addresses& at = context.addresses;
  const DeviceRoutes routes(op.routes, context);
  return with_type(op.x.type, [&]<typename T>(T) {
    return bind_kernel(permute_rows<T>, warp_grid(routes.rows(), context), routes, op.width, at.of<T>(op.x),
                       at.of<T>(op.y));
  });
}

Kernel prepare(const Combine& op, const Context& context) {
  const Addresses& at = context.addresses;
  const DeviceRoutes routes(op.routes, context);
  const auto threads = static_cast<int>(std::min<Index>(round_up(op.width / pack_width, warp_threads), block_threads));
  return with_type(op.x.type, [&]<typename T>(T) {
    return bind_kernel(combine_rows<T>, dim3{static_cast<unsigned>(routes.tokens)}, threads, routes, op.width,
                       op.weighted, at.of<T>(op.x), at.of<T>(op.addend), at.of<T>(op.y));
  });
}

Kernel prepare(const CombineBackward& op, const Context& context) {
  const Addresses& at = context.addresses;
  const DeviceRoutes routes(op.routes, context);
  return with_type(op.x.type, [&]<typename T>(T) {
    return bind_kernel(combine_gradients<T>, warp_grid(routes.rows(), context), routes, op.width, at.of<T>(op.x),
                       at.of<T>(op.dy), at.of<T>(op.dx), at.of<float>(op.dweights));
  });
}

}  // namespace gpuaccept::models::cuda
