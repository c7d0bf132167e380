// Synthetic data and the optimiser.
#include "models/backend/cuda/kernels/pack.cuh"

namespace gpuaccept::models::cuda {
namespace {

__global__ void next_batch(StepState* state) { state->batch_number += state->batch_stride; }

template <typename T>
__global__ void fill_uniform(RandomUniform op, const StepState* state, T* out) {
  const std::uint64_t key = random_key(op.key, state);
  for (Index at = grid_thread() * pack_width; at < op.out.count; at += grid_threads() * pack_width) {
    Pack values;
    for (int i = 0; i < pack_width; ++i) {
      const bool padding = op.padded_channels && i % image_channels == image_channels - 1;
      values[i] = padding ? 0 : op.centre + op.radius * random_signed(key, at + i);
    }
    store_up_to(out + at, values, op.out.count - at);
  }
}

__global__ void fill_integers(RandomIntegers op, const StepState* state, std::int32_t* out) {
  const std::uint64_t key = random_key(op.key, state);
  for (Index at = grid_thread(); at < op.out.count; at += grid_threads()) {
    out[at] = random_below(key, op.first + at, op.limit);
  }
}

template <typename T>
__global__ void widen(const T* __restrict__ narrow, Index count, float* __restrict__ wide) {
  for (Index at = grid_thread() * pack_width; at < count; at += grid_threads() * pack_width) {
    store(wide + at, load(narrow + at));
  }
}

template <typename T>
__global__ void sgd(const StepState* state, float learning_rate, Index count, const float* __restrict__ gradients,
                    float* __restrict__ velocities, float* __restrict__ weights, T* __restrict__ narrow_weights) {
  const float gradient_scale = state->gradient_scale;
  for (Index at = grid_thread() * pack_width; at < count; at += grid_threads() * pack_width) {
    const Pack gradient = load(gradients + at);
    Pack velocity = load(velocities + at);
    Pack weight = load(weights + at);
    for (int i = 0; i < pack_width; ++i) {
      velocity[i] = sgd_momentum * velocity[i] + gradient[i] * gradient_scale;
      weight[i] -= learning_rate * velocity[i];
    }
    store(velocities + at, velocity);
    store(weights + at, weight);
    if (narrow_weights != nullptr) store(narrow_weights + at, weight);
  }
}

}  // namespace

Kernel prepare(const NextBatch& op, const Context& context) {
  return bind_kernel(next_batch, dim3{1}, 1, context.addresses.of<StepState>(op.state));
}

Kernel prepare(const RandomUniform& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_type(op.out.type, [&]<typename T>(T) {
    return bind_kernel(fill_uniform<T>, blocks_for(divide_up(op.out.count, pack_width), context), block_threads, op,
                       at.of<StepState>(op.state), at.of<T>(op.out));
  });
}

Kernel prepare(const RandomIntegers& op, const Context& context) {
  const Addresses& at = context.addresses;
  return bind_kernel(fill_integers, blocks_for(op.out.count, context), block_threads, op, at.of<StepState>(op.state),
                     at.of<std::int32_t>(op.out));
}

Kernel prepare(const Widen& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_type(op.narrow.type, [&]<typename T>(T) {
    return bind_kernel(widen<T>, blocks_for(op.wide.count / pack_width, context), block_threads, at.of<T>(op.narrow),
                       op.wide.count, at.of<float>(op.wide));
  });
}

Kernel prepare(const Sgd& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_type(op.narrow_weights.type, [&]<typename T>(T) {
    return bind_kernel(sgd<T>, blocks_for(op.weights.count / pack_width, context), block_threads,
                       at.of<StepState>(op.state), op.learning_rate, op.weights.count, at.of<float>(op.gradients),
                       at.of<float>(op.velocity), at.of<float>(op.weights), at.of<T>(op.narrow_weights));
  });
}

}  // namespace gpuaccept::models::cuda
