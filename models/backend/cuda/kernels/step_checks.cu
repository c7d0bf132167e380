// The ops of a checked step. Their atomic sums are of integers, so the order does not matter.
#include "models/backend/cuda/kernels/pack.cuh"

namespace gpuaccept::models::cuda {
namespace {

/// What atomicAdd takes.
using Total = unsigned long long;
constexpr int vector_words = sizeof(uint4) / sizeof(unsigned);

__device__ std::uint64_t terms_of(const uint4& words, Index position) {
  return step_checksum_term(words.x, position) + step_checksum_term(words.y, position + 1) +
         step_checksum_term(words.z, position + 2) + step_checksum_term(words.w, position + 3);
}

/// Of a pack as it would be stored. `element` is the place of its first value.
template <typename T>
__device__ std::uint64_t terms_as_stored(const Pack& pack, Index element) {
  constexpr int in_word = sizeof(unsigned) / sizeof(T);
  std::uint64_t sum = 0;
#pragma unroll
  for (int word = 0; word < pack_width / in_word; ++word)
    sum += step_checksum_term(stored_word<T>(pack, word), element / in_word + word);
  return sum;
}

/// Adds each of the threads' sums to its total, with one atomic for each block. Every thread must call it.
template <int Count>
__device__ void add_to_totals(const std::uint64_t (&sums)[Count], Total* totals) {
  __shared__ std::uint64_t by_thread[Count][block_threads + 1];  // the padding puts the rows in different banks
#pragma unroll
  for (int i = 0; i < Count; ++i) by_thread[i][threadIdx.x] = sums[i];
  __syncthreads();
  if (threadIdx.x >= Count) return;
  Total sum = 0;
  for (int thread = 0; thread < block_threads; ++thread) sum += by_thread[threadIdx.x][thread];
  atomicAdd(totals + threadIdx.x, sum);
}

__global__ void add_checksum(const uint4* __restrict__ vectors, Index count, Index first, Total* total) {
  constexpr int in_flight = 4;
  std::uint64_t sum[1] = {};
  for (Index at = grid_thread(); at < count; at += in_flight * grid_threads()) {
    uint4 loaded[in_flight] = {};  // zeros add nothing
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      if (at + i * grid_threads() < count) loaded[i] = vectors[at + i * grid_threads()];
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) sum[0] += terms_of(loaded[i], first + (at + i * grid_threads()) * vector_words);
  }
  add_to_totals(sum, total);
}

template <typename Sum, typename T>
__global__ void checked_update(CheckedUpdate op, const StepState* state, const float* __restrict__ gradients,
                               const Sum* __restrict__ sums, float* __restrict__ velocities,
                               float* __restrict__ variances, float* __restrict__ weights,
                               T* __restrict__ narrow_weights, Total* totals) {
  const UpdateStep step(op.learning_rate, *state, variances != nullptr);
  const float ranks = state->ranks / static_cast<float>(op.groups);
  StepChecks checks;
  for (Index at = grid_thread() * pack_width; at < op.weights.count; at += grid_threads() * pack_width) {
    const Index place = op.weights.first + at;
    // An absent tensor reads as zeros, which add nothing to a checksum.
    const Pack gradient = fetch_if(gradients != nullptr, gradients, at).widened();
    const StoredPack<T> narrow = fetch_if(narrow_weights != nullptr, narrow_weights, at);
    const Pack sum = load(sums + at);
    const Pack weight = load(weights + at);
    Pack velocity = load(velocities + at);
    Pack variance = fetch_if(variances != nullptr, variances, at).widened();

    checks.gradients += terms_as_stored<float>(gradient, op.gradients.first + at);
    const std::uint64_t of_weights = terms_as_stored<float>(weight, place);
    checks.state_read += of_weights + terms_as_stored<float>(velocity, place) + terms_as_stored<float>(variance, place);
#pragma unroll
    for (int i = 0; i < vectors_per_pack<T>; ++i)
      checks.state_read += terms_of(narrow.vectors[i],
                                    place / pack_width * vectors_per_pack<T> * vector_words + Index{i} * vector_words);

    Pack next_weight;
#pragma unroll
    for (int i = 0; i < pack_width; ++i) {
      next_weight[i] = step.next_weight(sum[i], velocity[i], variance[i], weight[i], [](float x) { return sqrtf(x); });
      if (gradients != nullptr && !is_sum_of_copies(sum[i], gradient[i], ranks)) ++checks.wrong_sums;
    }
    if (op.replicated)
      checks.replica += terms_as_stored<float>(sum, place) + terms_as_stored<float>(next_weight, place);

    checks.state_written +=
        of_weights + terms_as_stored<float>(velocity, place) + terms_as_stored<float>(variance, place);
    store(velocities + at, velocity);
    store(weights + at, weight);
    if (variances != nullptr) store(variances + at, variance);
    if (narrow_weights == nullptr) continue;
    checks.state_written += terms_as_stored<T>(weight, place);
    store(narrow_weights + at, weight);
  }
  const std::uint64_t members[] = {checks.gradients, checks.state_read, checks.state_written, checks.replica,
                                   checks.wrong_sums};
  static_assert(sizeof members == sizeof checks);
  add_to_totals(members, totals);
}

/// Each row of the grid takes one block of `count` vectors.
__global__ void count_differences(const uint4* __restrict__ received, const uint4* __restrict__ expected, Index count,
                                  Total* total) {
  std::uint64_t differences[1] = {};
  for (Index at = grid_thread(); at < count; at += grid_threads()) {
    const uint4 one = received[blockIdx.y * count + at];
    const uint4 other = expected[at];
    const bool differs[] = {one.x != other.x, one.y != other.y, one.z != other.z, one.w != other.w};
    for (const bool word_differs : differs) differences[0] += word_differs ? 1 : 0;
  }
  add_to_totals(differences, total);
}

__global__ void flip_bits(unsigned* mask, unsigned* word) {
  *word ^= *mask;
  *mask = 0;
}

/// Few blocks, since each ends with a serial sum and an atomic one.
dim3 blocks_for_checks(Index items, const Context& context) {
  return {static_cast<unsigned>(std::min(divide_up(items, block_threads), Index{8} * context.multiprocessors))};
}

template <typename Sum>
Kernel bind_checked_update(const CheckedUpdate& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_type(op.narrow_weights.type, [&]<typename T>(T) {
    return bind_kernel(checked_update<Sum, T>, blocks_for_checks(op.weights.count / pack_width, context), block_threads,
                       op, at.of<StepState>(op.state), at.of<float>(op.gradients), at.of<Sum>(op.sums),
                       at.of<float>(op.velocity), at.of<float>(op.variance), at.of<float>(op.weights),
                       at.of<T>(op.narrow_weights), at.of<Total>(op.checks));
  });
}

}  // namespace

Kernel prepare(const Checksum& op, const Context& context) {
  constexpr Index vector_bytes = sizeof(uint4);
  if (op.words.bytes() % vector_bytes != 0) throw std::logic_error("a checksum takes a multiple of 16 bytes");
  const Index count = op.words.bytes() / vector_bytes;
  return bind_kernel(add_checksum, blocks_for_checks(count, context), block_threads,
                     context.addresses.of<uint4>(op.words), count, op.first, context.addresses.of<Total>(op.total));
}

Kernel prepare(const CheckedUpdate& op, const Context& context) {
  return op.sums.type == DType::bf16 ? bind_checked_update<__nv_bfloat16>(op, context)
                                     : bind_checked_update<float>(op, context);
}

Kernel prepare(const CountDifferences& op, const Context& context) {
  const Addresses& at = context.addresses;
  const Index vectors = op.expected.count / vector_words;
  const Index blocks = op.received.count / op.expected.count;
  const Index across =
      std::min(divide_up(vectors, block_threads), divide_up(Index{8} * context.multiprocessors, blocks));
  return bind_kernel(count_differences, dim3{static_cast<unsigned>(across), static_cast<unsigned>(blocks)},
                     block_threads, at.of<uint4>(op.received), at.of<uint4>(op.expected), vectors,
                     at.of<Total>(op.total));
}

Kernel prepare(const Glitch& op, const Context& context) {
  return bind_kernel(flip_bits, dim3{1}, 1, context.addresses.of<unsigned>(op.mask),
                     context.addresses.of<unsigned>(op.word));
}

}  // namespace gpuaccept::models::cuda
