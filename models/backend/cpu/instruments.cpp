#include <chrono>
#include <cstring>

#include "models/backend/burn_kernels.hpp"
#include "models/backend/cpu/host_memory.hpp"

namespace gpuaccept::models::cpu {
namespace {

template <typename Term>
std::uint64_t sum_over_words(const void* words, Index count, const Term& term) {
  std::uint64_t sum = 0;
  for (Index at = 0; at < count; ++at) {
    std::uint32_t word = 0;
    std::memcpy(&word, static_cast<const std::byte*>(words) + at * sizeof word, sizeof word);
    sum += term(word, at);
  }
  return sum;
}

class CpuInstruments final : public Instruments {
 public:
  void copy_later(void* to, const void* from, Index bytes) override { std::memcpy(to, from, bytes); }
  void copy_by_kernel_later(void* to, const void* from, Index bytes) override { copy_later(to, from, bytes); }

  void write_pattern(void* words, Index count, Pattern pattern) override {
    for (Index at = 0; at < count; ++at) static_cast<std::uint32_t*>(words)[at] = pattern.word(at);
  }
  std::uint64_t count_wrong_words(const void* words, Index count, Pattern pattern) override {
    return sum_over_words(words, count, [&](std::uint32_t word, Index at) { return word == pattern.word(at) ? 0 : 1; });
  }
  std::uint64_t checksum(const void* words, Index count) override {
    return sum_over_words(words, count, checksum_term);
  }
  std::vector<float> sketch(const void* elements, const Region& region) override {
    std::vector<float> sums(4096);
    for (Index i = 0; i < std::ssize(sums); ++i)
      sums[i] = region.signed_sum(static_cast<const float*>(elements), i, std::ssize(sums));
    return sums;
  }

  std::string share(const Memory& /*memory*/) override { throw Unsupported("a CPU has no peers"); }
  Memory open_shared(const std::string& /*ticket*/) override { throw Unsupported("a CPU has no peers"); }

  std::unique_ptr<BurnKernels> make_burn_kernels() override { return cpu::make_burn_kernels(); }

  std::function<void()> stretch(std::function<void()> launch, double factor) override {
    return [launch = std::move(launch), factor] {
      using Clock = std::chrono::steady_clock;
      const auto start = Clock::now();
      launch();
      const auto end = start + (Clock::now() - start) * factor;
      while (Clock::now() < end) continue;  // a sleep would free the core, which slow work does not
    };
  }
};

}  // namespace

std::unique_ptr<Instruments> make_instruments() { return std::make_unique<CpuInstruments>(); }

}  // namespace gpuaccept::models::cpu
