// The ops of a checked step.
#include <cmath>
#include <cstring>
#include <utility>

#include "models/backend/cpu/kernels.hpp"

namespace gpuaccept::models::cpu {
namespace {

std::uint64_t checksum_of(const void* words, Index count, Index first) {
  std::uint64_t sum = 0;
  for (Index at = 0; words != nullptr && at < count; ++at) {
    std::uint32_t word = 0;
    std::memcpy(&word, static_cast<const std::byte*>(words) + at * sizeof word, sizeof word);
    sum += step_checksum_term(word, first + at);
  }
  return sum;
}

}  // namespace

Kernel prepare(const Checksum& op, const Context& context) {
  return [op, words = context.floats(op.words), total = context.addresses.of<std::uint64_t>(op.total)](void*) {
    *total += checksum_of(words, op.words.count, op.first);
  };
}

Kernel prepare(const CheckedUpdate& op, const Context& context) {
  return
      [op, state = context.addresses.of<StepState>(op.state), gradients = context.floats(op.gradients),
       sums = context.floats(op.sums), velocity = context.floats(op.velocity), variance = context.floats(op.variance),
       weights = context.floats(op.weights), total = context.addresses.of<StepChecks>(op.checks)](void*) {
        const Index count = op.weights.count;
        const auto state_checksum = [&] {
          std::uint64_t sum = 0;
          for (const float* values : {velocity, variance, weights}) sum += checksum_of(values, count, op.weights.first);
          return sum;
        };
        StepChecks checks = *total;
        checks.gradients += checksum_of(gradients, count, op.gradients.first);
        checks.state_read += state_checksum();
        const float ranks = state->ranks / static_cast<float>(op.groups);
        const UpdateStep step(op.learning_rate, *state, variance != nullptr);
        for (Index i = 0; i < count; ++i) {
          float unused_variance = 0;
          const float next_weight =
              step.next_weight(sums[i], velocity[i], variance != nullptr ? variance[i] : unused_variance, weights[i],
                               [](float x) { return std::sqrt(x); });
          if (gradients != nullptr && !is_sum_of_copies(sums[i], gradients[i], ranks)) ++checks.wrong_sums;
          if (op.replicated) checks.replica += checksum_of(&next_weight, 1, op.weights.first + i);
        }
        if (op.replicated) checks.replica += checksum_of(sums, count, op.weights.first);
        checks.state_written += state_checksum();
        *total = checks;
      };
}

Kernel prepare(const CountDifferences& op, const Context& context) {
  return [op, received = context.floats(op.received), expected = context.floats(op.expected),
          total = context.addresses.of<std::uint64_t>(op.total)](void*) {
    const auto bits_of = [](float word) { return std::bit_cast<std::uint32_t>(word); };
    for (Index first = 0; first < op.received.count; first += op.expected.count) {
      for (Index i = 0; i < op.expected.count; ++i)
        *total += bits_of(received[first + i]) == bits_of(expected[i]) ? 0 : 1;
    }
  };
}

Kernel prepare(const Glitch& op, const Context& context) {
  return [mask = context.bytes(op.mask), word = context.bytes(op.word)](void*) {
    for (std::size_t at = 0; at < sizeof(std::uint32_t); ++at) word[at] ^= std::exchange(mask[at], 0);
  };
}

}  // namespace gpuaccept::models::cpu
