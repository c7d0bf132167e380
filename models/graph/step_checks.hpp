#pragma once

#include <cstdint>
#include <limits>

#include "models/graph/tensor.hpp"

// What a checked step records of itself. The functions are constexpr so that kernels can call them.
namespace gpuaccept::models {

/// Each member but the last is a checksum: the wrapping sum of `step_checksum_term` over some words.
struct StepChecks {
  std::uint64_t gradients = 0;      ///< this rank's own, before they are summed
  std::uint64_t state_read = 0;     ///< the weights and the optimiser's state, as the update found them
  std::uint64_t state_written = 0;  ///< the same as it left them, which is what the next step must find
  std::uint64_t replica = 0;        ///< the all-reduced sums and the weights that they lead to, which replicas share
  std::uint64_t wrong_sums = 0;     ///< how many sums, or words of an all-to-all, are not what equal ranks must give
};

/// The factor is odd, so a change to any one word changes the sum. This costs two instructions for a word, where
/// `checksum_term` would be slower than the memory.
constexpr std::uint64_t step_checksum_term(std::uint32_t word, Index position) {
  const std::uint32_t factor = (2 * static_cast<std::uint32_t>(position) + 1) * 0x9e3779b1U;
  return std::uint64_t{word} * factor;
}

/// Whether `ranks` copies of `gradient` can add up to `sum`, in some order. Two copies have an exact sum. Each further
/// one may cost a rounding, and a switch that sums may round towards zero, or flush tiny values to it.
constexpr bool is_sum_of_copies(float sum, float gradient, float ranks) {
  const auto magnitude = [](float value) { return value < 0 ? -value : value; };
  const float expected = ranks * gradient;
  if (!(magnitude(expected) <= std::numeric_limits<float>::max() / 2)) return true;  // an overflow proves nothing
  const float roundings = ranks > 2 ? ranks - 2 : 0;
  const float allowed = roundings * 0x1p-22F * magnitude(expected) + ranks * std::numeric_limits<float>::min();
  return magnitude(sum - expected) <= allowed;
}

}  // namespace gpuaccept::models
