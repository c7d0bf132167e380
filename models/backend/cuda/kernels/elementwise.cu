// Synthetic data and the optimiser.
#include "models/backend/cuda/kernels/pack.cuh"

namespace gpuaccept::models::cuda {
namespace {

__global__ void next_batch(StepState* state) { state->advance(); }

template <typename T>
__global__ void fill_uniform(RandomUniform op, const StepState* state, T* out) {
  const std::uint64_t key = random_key(op.key, state);
  for (Index at = grid_thread() * pack_width; at < op.out.count; at += grid_threads() * pack_width) {
    Pack values;
    for (int i = 0; i < pack_width; ++i) {
      const bool padding = op.padded_channels && i % image_channels == image_channels - 1;
      values[i] = padding ? 0 : op.centre + op.radius * random_signed(key, op.first + at + i);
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

template <typename From, typename To>
__global__ void convert(const From* from, const float* addend, Index count, To* to) {
  for (Index at = grid_thread() * pack_width; at < count; at += grid_threads() * pack_width) {
    const StoredPack<float> earlier = fetch_if(addend != nullptr, addend, at);
    Pack values = load(from + at);
    if (addend != nullptr) values += earlier.widened();  // a mere copy keeps every bit
    store(to + at, values);
  }
}

template <typename Gradient, typename T>
__global__ void sgd(const StepState* state, float learning_rate, Index count, const Gradient* __restrict__ gradients,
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

template <typename Gradient, typename T>
__global__ void adamw(const StepState* state, float learning_rate, Index count, const Gradient* __restrict__ gradients,
                      float* __restrict__ velocities, float* __restrict__ variances, float* __restrict__ weights,
                      T* __restrict__ narrow_weights) {
  const AdamStep step(learning_rate, *state);
  for (Index at = grid_thread() * pack_width; at < count; at += grid_threads() * pack_width) {
    const Pack gradient = load(gradients + at);
    Pack velocity = load(velocities + at);
    Pack variance = load(variances + at);
    Pack weight = load(weights + at);
    for (int i = 0; i < pack_width; ++i)
      step.update(gradient[i], velocity[i], variance[i], weight[i], [](float x) { return sqrtf(x); });
    store(velocities + at, velocity);
    store(variances + at, variance);
    store(weights + at, weight);
    if (narrow_weights != nullptr) store(narrow_weights + at, weight);
  }
}

template <typename Make>
Kernel with_bucket_type(DType type, const Make& make) {
  if (type == DType::f32) return make(float{});
  if (type == DType::bf16) return make(__nv_bfloat16{});
  throw std::logic_error("a bucket holds fp32 or bf16");
}

template <typename From>
Kernel bind_convert(const Convert& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_bucket_type(op.to.type, [&]<typename To>(To) {
    return bind_kernel(convert<From, To>, grid_for(op.to.count / pack_width, context), at.of<From>(op.from),
                       at.of<float>(op.addend), op.to.count, at.of<To>(op.to));
  });
}

template <typename Gradient>
Kernel bind_sgd(const Sgd& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_type(op.narrow_weights.type, [&]<typename T>(T) {
    return bind_kernel(sgd<Gradient, T>, grid_for(op.weights.count / pack_width, context), at.of<StepState>(op.state),
                       op.learning_rate, op.weights.count, at.of<Gradient>(op.gradients), at.of<float>(op.velocity),
                       at.of<float>(op.weights), at.of<T>(op.narrow_weights));
  });
}

template <typename Gradient>
Kernel bind_adamw(const AdamW& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_type(op.narrow_weights.type, [&]<typename T>(T) {
    return bind_kernel(adamw<Gradient, T>, grid_for(op.weights.count / pack_width, context), at.of<StepState>(op.state),
                       op.learning_rate, op.weights.count, at.of<Gradient>(op.gradients), at.of<float>(op.velocity),
                       at.of<float>(op.variance), at.of<float>(op.weights), at.of<T>(op.narrow_weights));
  });
}

}  // namespace

Kernel prepare(const NextBatch& op, const Context& context) {
  return bind_kernel(next_batch, dim3{1}, 1, context.addresses.of<StepState>(op.state));
}

Kernel prepare(const RandomUniform& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_type(op.out.type, [&]<typename T>(T) {
    return bind_kernel(fill_uniform<T>, grid_for(divide_up(op.out.count, pack_width), context), op,
                       at.of<StepState>(op.state), at.of<T>(op.out));
  });
}

Kernel prepare(const RandomIntegers& op, const Context& context) {
  const Addresses& at = context.addresses;
  return bind_kernel(fill_integers, grid_for(op.out.count, context), op, at.of<StepState>(op.state),
                     at.of<std::int32_t>(op.out));
}

Kernel prepare(const Convert& op, const Context& context) {
  return with_type(op.from.type, [&]<typename From>(From) { return bind_convert<From>(op, context); });
}

Kernel prepare(const CollectiveOp& op, const Context& context) {
  return prepare(Convert{op.from.as_words(), op.to.as_words()}, context);
}

Kernel prepare(const Sgd& op, const Context& context) {
  return with_bucket_type(op.gradients.type,
                          [&]<typename Gradient>(Gradient) { return bind_sgd<Gradient>(op, context); });
}

Kernel prepare(const AdamW& op, const Context& context) {
  return with_bucket_type(op.gradients.type,
                          [&]<typename Gradient>(Gradient) { return bind_adamw<Gradient>(op, context); });
}

}  // namespace gpuaccept::models::cuda
