// The burn's data, digests and memory patterns.
#include "models/backend/cuda/kernels/burn.hpp"
#include "models/backend/cuda/kernels/reduce.cuh"

namespace gpuaccept::models::cuda {
namespace {

using Total = unsigned long long;  // the type that atomicAdd takes
constexpr Index burn_word_bytes = sizeof(std::uint64_t);
constexpr Index burn_vector_bytes = sizeof(ulonglong2);

/// Every lane of the warp must call it.
__device__ void add_warp_to_total(std::uint64_t own, Total* total) {
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    const std::uint64_t low = __shfl_xor_sync(whole_warp, static_cast<unsigned>(own), distance);
    const std::uint64_t high = __shfl_xor_sync(whole_warp, static_cast<unsigned>(own >> 32), distance);
    own += high << 32 | low;
  }
  if (warp_lane() == 0) atomicAdd(total, Total{own});
}

__global__ void fill_burn_factor(Factor factor, std::uint64_t* elements, std::uint64_t* scales) {
  for (Index at = grid_thread(); at < factor.shape.factor_bytes() / burn_word_bytes; at += grid_threads())
    elements[at] = factor.word(at);
  for (Index at = grid_thread(); at < factor.shape.scale_bytes() / burn_word_bytes; at += grid_threads())
    scales[at] = factor.scale_word(at);
}

/// Of the one or two elements in a word.
template <typename Number>
__device__ std::uint64_t digest_terms(const Digest& digest, std::uint64_t word, Index position) {
  if constexpr (sizeof(Number) == burn_word_bytes) {
    return digest.term<Number>(word, position);
  } else {
    return digest.term<Number>(static_cast<std::uint32_t>(word), 2 * position) +
           digest.term<Number>(static_cast<std::uint32_t>(word >> 32), 2 * position + 1);
  }
}

template <typename Number>
__global__ void digest_and_spoil(ulonglong2* result, Index count, Digest digest, Total* total) {
  std::uint64_t sum = 0;
#pragma unroll 1  // or it would take twice the registers
  for (Index at = grid_thread(); at < count; at += grid_threads()) {
    const ulonglong2 words = result[at];
    result[at] = {~Total{0}, ~Total{0}};
    sum += digest_terms<Number>(digest, words.x, 2 * at) + digest_terms<Number>(digest, words.y, 2 * at + 1);
  }
  add_warp_to_total(sum, total);
}

/// A thread for each column.
__global__ void predict_exact_digest(Factor left, Factor right, Total* total) {
  const Index k = grid_thread();
  add_warp_to_total(left.column_digest(k) * right.column_digest(k), total);
}

__global__ void replace_burn_pattern(ulonglong2* memory, Index count, BurnPattern expected, BurnPattern next,
                                     Total* total) {
  Total wrong = 0;
  for (Index at = grid_thread(); at < count; at += grid_threads()) {
    if (total != nullptr) {
      const ulonglong2 words = memory[at];
      wrong += (words.x == expected.word(2 * at) ? 0 : 1) + (words.y == expected.word(2 * at + 1) ? 0 : 1);
    }
    memory[at] = {next.word(2 * at), next.word(2 * at + 1)};
  }
  if (wrong > 0) atomicAdd(total, wrong);
}

/// Each thread takes several items, so that few warps add to a total.
Grid burn_grid(Index items, int multiprocessors) {
  constexpr Index items_per_thread = 16;
  const Index threads = round_up(divide_up(items, items_per_thread), warp_threads);
  const Index blocks = std::min(divide_up(threads, block_threads), Index{8} * multiprocessors);
  return {{static_cast<unsigned>(blocks)}, static_cast<int>(std::min<Index>(threads, block_threads))};
}

template <typename Value>
Value* viewed_as(void* memory) {
  return static_cast<Value*>(memory);
}

}  // namespace

Kernel bind_factor_fill(const Factor& factor, FactorMemory memory, int multiprocessors) {
  return bind_kernel(fill_burn_factor, burn_grid(factor.shape.factor_bytes() / burn_word_bytes, multiprocessors),
                     factor, viewed_as<std::uint64_t>(memory.elements), viewed_as<std::uint64_t>(memory.scales));
}

Kernel bind_digest(const ProductShape& shape, ValueRange range, std::byte* result, std::uint64_t* total,
                   int multiprocessors) {
  const Index count = shape.result_bytes() / burn_vector_bytes;
  return with_result_type(shape.format, [&]<typename Number>(Number /*element*/) {
    return bind_kernel(digest_and_spoil<Number>, burn_grid(count, multiprocessors), viewed_as<ulonglong2>(result),
                       count, Digest::of(shape, range), viewed_as<Total>(total));
  });
}

Kernel bind_digest_prediction(const Factor& left, const Factor& right, std::uint64_t* total) {
  return bind_kernel(predict_exact_digest, dim3{static_cast<unsigned>(left.shape.depth / warp_threads)}, warp_threads,
                     left, right, viewed_as<Total>(total));
}

Kernel bind_burn_pattern(std::byte* memory, Index bytes, const BurnPattern& expected, const BurnPattern& next,
                         std::uint64_t* total, int multiprocessors) {
  const Index count = bytes / burn_vector_bytes;
  return bind_kernel(replace_burn_pattern, burn_grid(count, multiprocessors), viewed_as<ulonglong2>(memory), count,
                     expected, next, viewed_as<Total>(total));
}

}  // namespace gpuaccept::models::cuda
