#include <array>
#include <bit>

#include "models/backend/cpu/kernels.hpp"

// Half of all values pass a ReLU, at random, so these loops must not branch.
namespace gpuaccept::models::cpu {
namespace {

/// For each mask byte, eight words of all ones or all zeros.
constexpr auto gate_words = [] {
  std::array<std::array<std::uint32_t, 8>, 256> words{};
  for (std::size_t byte = 0; byte < words.size(); ++byte) {
    for (int bit = 0; bit < 8; ++bit) words[byte][bit] = (byte >> bit & 1) != 0 ? ~0U : 0U;
  }
  return words;
}();

}  // namespace

void apply_relu(float* values, Index count, std::uint8_t* mask) {
  for (Index byte = 0; byte < count / 8; ++byte) {
    unsigned bits = 0;
    // Written so that a NaN passes: a ReLU that turned it into zero would hide a fault.
    for (int bit = 0; bit < 8; ++bit) bits |= static_cast<unsigned>(!(values[8 * byte + bit] <= 0)) << bit;
    mask[byte] = static_cast<std::uint8_t>(bits);
  }
  apply_gate(values, count, mask);
}

void apply_gate(float* values, Index count, const std::uint8_t* mask) {
  for (Index byte = 0; byte < count / 8; ++byte) {
    const auto& words = gate_words[mask[byte]];
    float* eight = values + 8 * byte;
    for (int i = 0; i < 8; ++i) eight[i] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(eight[i]) & words[i]);
  }
}

}  // namespace gpuaccept::models::cpu
