// RMSNorm of each query and each key. A head's packs lie in neighbouring lanes of one warp, so shuffles give its sums.
#include <bit>
#include <limits>

#include "models/backend/cuda/kernels/reduce.cuh"

namespace gpuaccept::models::cuda {
namespace {

constexpr int widest_head = warp_threads * pack_width;

/// A thread takes every so many packs of the tensor. They are all at the same place in their heads.
struct HeadPacks {
  explicit HeadPacks(const AttentionShape& shape)
      : count(shape.rows() * shape.packed_width() / pack_width),
        in_head(static_cast<unsigned>(shape.head_width / pack_width)),
        in_row(static_cast<unsigned>(shape.packed_width() / pack_width)),
        first_key(static_cast<unsigned>(shape.heads) * in_head),
        first_value(first_key + static_cast<unsigned>(shape.kv_heads) * in_head) {
    if (!std::has_single_bit(in_head) || in_head > warp_threads || count > std::numeric_limits<unsigned>::max())
      throw std::logic_error("a norm of heads cannot take this shape");
  }

  __device__ int column() const { return static_cast<int>(threadIdx.x % in_head) * pack_width; }
  /// Whether any lane of this warp has a pack here. All of them must come to a shuffle.
  __device__ bool reaches(Index pack) const { return pack - warp_lane() < count; }
  __device__ Projection part_of(Index pack) const {
    const unsigned place = static_cast<unsigned>(pack) % in_row;
    if (place < first_key) return Projection::query;
    return place < first_value ? Projection::key : Projection::value;
  }

  __device__ float mean_product(const Pack& one, const Pack& other) const {
    float sum = 0;
    for (int i = 0; i < pack_width; ++i) sum += one[i] * other[i];
    for (auto distance = static_cast<int>(in_head / 2); distance > 0; distance /= 2)
      sum += __shfl_xor_sync(whole_warp, sum, distance);
    return sum / static_cast<float>(in_head * pack_width);
  }

  Index count;
  unsigned in_head, in_row, first_key, first_value;
};

template <typename T>
__global__ void normalise_heads(HeadPacks packs, const T* __restrict__ x, const float* query_scale,
                                const float* key_scale, T* __restrict__ y) {
  for (Index pack = grid_thread(); packs.reaches(pack); pack += grid_threads()) {
    const bool inside = pack < packs.count;
    const Projection part = packs.part_of(pack);
    Pack values = fetch_if(inside, x, pack * pack_width).widened();
    const float inverse = rsqrtf(packs.mean_product(values, values) + norm_epsilon);
    if (part != Projection::value) {
      const Pack scale = load((part == Projection::query ? query_scale : key_scale) + packs.column());
      for (int i = 0; i < pack_width; ++i) values[i] *= inverse * scale[i];
    }
    if (inside) store(y + pack * pack_width, values);
  }
}

/// Adds the threads' sums for each column of a head, and stores them in this block's row of `partials`.
__device__ void store_head_sums(const HeadPacks& packs, Pack sums, float* partials) {
  __shared__ float by_warp[block_warps][widest_head];
#pragma unroll
  for (int i = 0; i < pack_width; ++i) {
    for (auto distance = static_cast<int>(packs.in_head); distance < warp_threads; distance *= 2)
      sums[i] += __shfl_xor_sync(whole_warp, sums[i], distance);
    if (threadIdx.x % warp_threads < packs.in_head) by_warp[threadIdx.x / warp_threads][packs.column() + i] = sums[i];
  }
  __syncthreads();
  const unsigned width = packs.in_head * pack_width;
  if (threadIdx.x < width) {
    float total = 0;
    for (const auto& of_warp : by_warp) total += of_warp[threadIdx.x];
    partials[blockIdx.x * width + threadIdx.x] = total;
  }
  __syncthreads();  // the next call overwrites by_warp
}

/// Each block also leaves its share of the two scales' gradients in `partials`, which is [2, blocks, head_width].
template <typename T>
__global__ void head_norm_gradients(HeadPacks packs, const T* __restrict__ x, const T* __restrict__ dy,
                                    const float* query_scale, const float* key_scale, T* __restrict__ dx,
                                    float* partials) {
  Pack dquery_scale{};
  Pack dkey_scale{};
  for (Index pack = grid_thread(); packs.reaches(pack); pack += grid_threads()) {
    const bool inside = pack < packs.count;
    const Projection part = packs.part_of(pack);
    const bool is_normalised = part != Projection::value;
    // A value reads as zeros, and so its gradient passes unchanged.
    Pack normalised = fetch_if(inside && is_normalised, x, pack * pack_width).widened();
    Pack gradient = fetch_if(inside, dy, pack * pack_width).widened();
    const Pack scale = load((part == Projection::query ? query_scale : key_scale) + packs.column());
    const float inverse = rsqrtf(packs.mean_product(normalised, normalised) + norm_epsilon);
    for (int i = 0; i < pack_width; ++i) {
      normalised[i] *= inverse;
      dquery_scale[i] += part == Projection::query ? gradient[i] * normalised[i] : 0;
      dkey_scale[i] += part == Projection::key ? gradient[i] * normalised[i] : 0;
      if (is_normalised) gradient[i] *= scale[i] * inverse;
    }
    const float along_x = packs.mean_product(gradient, normalised);
    for (int i = 0; i < pack_width; ++i) gradient[i] -= normalised[i] * along_x;
    if (inside) store(dx + pack * pack_width, gradient);
  }
  store_head_sums(packs, dquery_scale, partials);
  store_head_sums(packs, dkey_scale, partials + Index{gridDim.x} * packs.in_head * pack_width);
}

}  // namespace

Kernel prepare(const HeadNorm& op, const Context& context) {
  const Addresses& at = context.addresses;
  const HeadPacks packs(op.shape);
  return with_type(op.x.type, [&]<typename T>(T) {
    return bind_kernel(normalise_heads<T>, grid_for(packs.count, context), packs, at.of<T>(op.x),
                       at.of<float>(op.query_scale), at.of<float>(op.key_scale), at.of<T>(op.y));
  });
}

Kernel prepare(const HeadNormBackward& op, const Context& context) {
  const Addresses& at = context.addresses;
  const HeadPacks packs(op.shape);
  const Index blocks = std::min(divide_up(packs.count, block_threads), Index{4} * context.multiprocessors);
  float* partials = workspace_floats(2 * blocks * op.shape.head_width, context);
  const Kernel gradients = with_type(op.x.type, [&]<typename T>(T) {
    return bind_kernel(head_norm_gradients<T>, dim3{static_cast<unsigned>(blocks)}, block_threads, packs,
                       at.of<T>(op.x), at.of<T>(op.dy), at.of<float>(op.query_scale), at.of<float>(op.key_scale),
                       at.of<T>(op.dx), partials);
  });
  return in_order({gradients, finish_column_sums(partials, blocks, op.shape.head_width, at.of<float>(op.dquery_scale),
                                                 at.of<float>(op.dkey_scale))});
}

}  // namespace gpuaccept::models::cuda
