// Data, embeddings and the optimiser.
#include <algorithm>
#include <cmath>

#include "models/backend/cpu/kernels.hpp"

namespace gpuaccept::models::cpu {

Kernel prepare(const NextBatch& op, const Context& context) {
  return [state = context.addresses.of<StepState>(op.state)](void*) { state->advance(); };
}

Kernel prepare(const RandomUniform& op, const Context& context) {
  return [op, out = context.floats(op.out), state = context.addresses.of<StepState>(op.state)](void*) {
    const std::uint64_t key = random_key(op.key, state);
    for (Index i = 0; i < op.out.count; ++i) {
      const bool padding = op.padded_channels && i % image_channels == image_channels - 1;
      out[i] = padding ? 0 : op.centre + op.radius * random_signed(key, op.first + i);
    }
  };
}

Kernel prepare(const RandomIntegers& op, const Context& context) {
  return [op, out = context.integers(op.out), state = context.addresses.of<StepState>(op.state)](void*) {
    const std::uint64_t key = random_key(op.key, state);
    for (Index i = 0; i < op.out.count; ++i) out[i] = random_below(key, op.first + i, op.limit);
  };
}

Kernel prepare(const Embedding& op, const Context& context) {
  return [op, tokens = context.integers(op.tokens), table = context.floats(op.table),
          positions = context.floats(op.positions), y = context.floats(op.y)](void*) {
    for (Index row = 0; row < op.tokens.count; ++row) {
      const float* word = table + tokens[row] * op.width;
      if (positions == nullptr) {
        std::copy_n(word, op.width, y + row * op.width);
      } else {
        std::transform(word, word + op.width, positions + row / op.batch * op.width, y + row * op.width, std::plus{});
      }
    }
  };
}

Kernel prepare(const EmbeddingBackward& op, const Context& context) {
  return [op, tokens = context.integers(op.tokens), dy = context.floats(op.dy),
          dtable = context.floats(op.dtable)](void*) {
    std::fill_n(dtable, op.dtable.count, 0.0F);
    for (Index row = 0; row < op.tokens.count; ++row) {
      float* word = dtable + tokens[row] * op.width;
      std::transform(word, word + op.width, dy + row * op.width, word, std::plus{});
    }
  };
}

Kernel prepare(const Convert& op, const Context& context) {
  return [count = op.to.count, from = context.floats(op.from), to = context.floats(op.to),
          addend = context.floats(op.addend)](void*) {
    if (addend == nullptr) {
      std::copy_n(from, count, to);
    } else {
      std::transform(from, from + count, addend, to, std::plus{});
    }
  };
}

Kernel prepare(const CollectiveOp& op, const Context& context) { return prepare(Convert{op.from, op.to}, context); }

// With the same instructions on every node, so that replicas on unlike CPUs keep the same bits. Memory is the limit.
Kernel prepare(const Sgd& op, const Context& context) {
  return [op, state = context.addresses.of<StepState>(op.state), gradients = context.floats(op.gradients),
          velocity = context.floats(op.velocity), weights = context.floats(op.weights),
          copy = context.floats(op.narrow_weights)](void*) {
    const float scale = state->gradient_scale;
    const float rate = op.learning_rate;
    const Index count = op.weights.count;
    for (Index i = 0; i < count; ++i) {
      velocity[i] = sgd_momentum * velocity[i] + gradients[i] * scale;
      weights[i] -= rate * velocity[i];
    }
    if (copy != nullptr) std::copy_n(weights, count, copy);
  };
}

Kernel prepare(const AdamW& op, const Context& context) {
  return [op, state = context.addresses.of<StepState>(op.state), gradients = context.floats(op.gradients),
          velocity = context.floats(op.velocity), variance = context.floats(op.variance),
          weights = context.floats(op.weights), copy = context.floats(op.narrow_weights)](void*) {
    const AdamStep step(op.learning_rate, *state);
    const Index count = op.weights.count;
#pragma omp simd
    for (Index i = 0; i < count; ++i)
      step.update(gradients[i], velocity[i], variance[i], weights[i], [](float x) { return std::sqrt(x); });
    if (copy != nullptr) std::copy_n(weights, count, copy);
  };
}

}  // namespace gpuaccept::models::cpu
