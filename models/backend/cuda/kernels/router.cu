// The router. Its first kernel chooses each token's experts, and its second gives each expert's tokens their rows. That
// one counts in place of drawing numbers atomically, so the same tokens are dropped every time.
#include "models/backend/cuda/kernels/routes.cuh"

namespace gpuaccept::models::cuda {
namespace {

/// Between the kernels, a byte for each token and expert says which of the token's choices that expert is.
constexpr std::uint8_t not_chosen = 0xff;

__device__ Candidate best_of_warp(Candidate best) {
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    const Candidate other{__shfl_xor_sync(whole_warp, best.logit, distance),
                          __shfl_xor_sync(whole_warp, best.expert, distance)};
    if (other.beats(best)) best = other;
  }
  return best;
}

template <typename T>
__global__ void choose_experts(DeviceRoutes routes, const T* __restrict__ logits, std::uint8_t* choice_numbers) {
  const int first_expert = warp_lane() * pack_width;
  const int own_experts = count_before<pack_width>(first_expert, routes.experts);
  for (Index token = grid_warp(); token < routes.tokens; token += grid_warps()) {
    const Index at = token * routes.logit_stride() + first_expert;
    const Pack values = fetch_if(own_experts > 0, logits, at).widened();
    std::uint64_t numbers = ~std::uint64_t{0};  // this lane's bytes
    Candidate own_choice;                       // lane k keeps choice k
    for (int k = 0; k < routes.top_k; ++k) {
      Candidate best;
#pragma unroll
      for (int i = 0; i < pack_width; ++i) {
        const Candidate next = Candidate::of(values[i], first_expert + i);
        const bool is_free = i < own_experts && (numbers >> 8 * i & 0xff) == not_chosen;
        if (is_free && next.beats(best)) best = next;
      }
      best = best_of_warp(best);
      if (best.expert / pack_width == warp_lane())
        numbers ^= static_cast<std::uint64_t>(not_chosen ^ k) << 8 * (best.expert % pack_width);
      if (warp_lane() == k) own_choice = best;
    }
    if (own_experts > 0) *reinterpret_cast<std::uint64_t*>(choice_numbers + at) = numbers;

    const bool has_choice = warp_lane() < routes.top_k;
    const float largest = warp_max(own_choice.logit);
    const float power = has_choice ? expf(own_choice.logit - largest) : 0.0F;
    const float sum = warp_sum(power);
    if (!has_choice) continue;
    routes.expert_of_choice[token * routes.top_k + warp_lane()] = own_choice.expert;
    routes.weight_of_choice[token * routes.top_k + warp_lane()] = power / sum;
  }
}

/// A block for each expert. Each thread takes a run of tokens, whose rows follow those of the earlier threads.
__global__ void assign_rows(DeviceRoutes routes, const std::uint8_t* __restrict__ choice_numbers, float* dropped) {
  __shared__ int counts[block_threads];
  const Index expert = blockIdx.x;
  const Index run = divide_up(routes.tokens, block_threads);
  const Index first = threadIdx.x * run;
  const Index end = first + run < routes.tokens ? first + run : routes.tokens;
  const auto number_of = [&](Index token) { return choice_numbers[token * routes.logit_stride() + expert]; };

  int count = 0;
  for (Index token = first; token < end; ++token) count += number_of(token) == not_chosen ? 0 : 1;
  counts[threadIdx.x] = count;
  __syncthreads();
  int place = 0;
  int load = 0;
  for (unsigned thread = 0; thread < block_threads; ++thread) {
    if (thread == threadIdx.x) place = load;
    load += counts[thread];
  }

  const Index first_row = routes.row_of(expert, 0);
  for (Index token = first; token < end; ++token) {
    if (number_of(token) == not_chosen) continue;
    const Index choice = token * routes.top_k + number_of(token);
    const Index row = place < routes.capacity ? first_row + place * routes.own_experts : unrouted;
    routes.row_of_choice[choice] = static_cast<std::int32_t>(row);
    if (row != unrouted) routes.choice_of_row[row] = static_cast<std::int32_t>(choice);
    ++place;
  }
  for (Index empty = load + threadIdx.x; empty < routes.capacity; empty += block_threads)
    routes.choice_of_row[first_row + empty * routes.own_experts] = unrouted;
  if (threadIdx.x == 0 && dropped != nullptr && load > routes.capacity)
    dropped[expert] += static_cast<float>(load - routes.capacity);
}

/// The softmax's gradient, of which each lane writes one pack. A dropped choice added nothing to the result.
template <typename T>
__global__ void router_gradients(DeviceRoutes routes, const float* __restrict__ dweights, T* __restrict__ dlogits) {
  const int first_expert = warp_lane() * pack_width;
  if (first_expert >= routes.experts) return;
  for (Index token = grid_warp(); token < routes.tokens; token += grid_warps()) {
    Pack weights{};
    Pack weighted_gradients{};
    float mean_gradient = 0;
    for (Index choice = token * routes.top_k; choice < (token + 1) * routes.top_k; ++choice) {
      const std::int32_t row = routes.row_of_choice[choice];
      const std::int32_t expert = routes.expert_of_choice[choice];
      const float weight = routes.weight_of_choice[choice];
      const float weighted = row == unrouted ? 0 : weight * dweights[row];
      mean_gradient += weighted;
#pragma unroll
      for (int i = 0; i < pack_width; ++i) {
        weights[i] += expert == first_expert + i ? weight : 0;
        weighted_gradients[i] += expert == first_expert + i ? weighted : 0;
      }
    }
    for (int i = 0; i < pack_width; ++i) weighted_gradients[i] -= weights[i] * mean_gradient;
    store(dlogits + token * routes.logit_stride() + first_expert, weighted_gradients);
  }
}

}  // namespace

Kernel prepare(const Route& op, const Context& context) {
  const DeviceRoutes routes(op.routes, context);
  auto* numbers = reinterpret_cast<std::uint8_t*>(workspace_floats(op.logits.count / size_of(DType::f32), context));
  const Kernel choose = with_type(op.logits.type, [&]<typename T>(T) {
    return bind_kernel(choose_experts<T>, warp_grid(routes.tokens, context), routes, context.addresses.of<T>(op.logits),
                       numbers);
  });
  return in_order({choose, bind_kernel(assign_rows, dim3{static_cast<unsigned>(routes.experts)}, block_threads, routes,
                                       numbers, context.addresses.of<float>(op.dropped))});
}

Kernel prepare(const RouteBackward& op, const Context& context) {
  const DeviceRoutes routes(op.routes, context);
  return with_type(op.dlogits.type, [&]<typename T>(T) {
    return bind_kernel(router_gradients<T>, warp_grid(routes.tokens, context), routes,
                       context.addresses.of<float>(op.dweights), context.addresses.of<T>(op.dlogits));
  });
}

}  // namespace gpuaccept::models::cuda
