#pragma once

#include <cstdint>

// Counter-based random numbers. Each value depends only on its key and position, so every back end, with any number of
// threads, makes the same weights and batches. The functions are constexpr so that kernels can call them.
namespace gpuaccept::models {

/// The SplitMix64 finaliser, applied to a position in the sequence that `key` names.
constexpr std::uint64_t random_bits(std::uint64_t key, std::uint64_t position) {
  std::uint64_t bits = key + (position + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

/// Uniform in [-1, 1).
constexpr float random_signed(std::uint64_t key, std::uint64_t position) {
  return static_cast<float>(static_cast<std::int32_t>(random_bits(key, position) >> 40)) * 0x1p-23F - 1.0F;
}

/// Uniform in [0, limit).
constexpr std::int32_t random_below(std::uint64_t key, std::uint64_t position, std::int32_t limit) {
  return static_cast<std::int32_t>(((random_bits(key, position) >> 32) * static_cast<std::uint64_t>(limit)) >> 32);
}

inline constexpr float adam_momentum = 0.9F;
inline constexpr float adam_variance_momentum = 0.95F;

/// What changes between steps or between phases. It lives in device memory, because graph capture freezes arguments.
struct StepState {
  std::uint64_t data_key = 0;           ///< differs between ranks
  std::uint64_t batch_number = 0;       ///< of the batch that the next step makes
  std::uint32_t batch_stride = 1;       ///< 0 trains on one batch for ever
  float gradient_scale = 1;             ///< turns summed, loss-scaled gradients into their mean
  float momentum_bias = adam_momentum;  ///< to the power of the step's number, from 1
  float variance_bias = adam_variance_momentum;
  float ranks = 1;  ///< whose gradients each collective sums

  constexpr void advance() {
    batch_number += batch_stride;
    momentum_bias *= adam_momentum;
    variance_bias *= adam_variance_momentum;
  }
};

/// The key of an op's numbers: fixed without a state, else new for every rank and batch.
constexpr std::uint64_t random_key(std::uint64_t op_key, const StepState* state) {
  return state == nullptr ? op_key : random_bits(random_bits(op_key, state->data_key), state->batch_number);
}

}  // namespace gpuaccept::models
