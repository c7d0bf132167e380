#pragma once

#include "bench/probes/probe.hpp"

// What the probes that copy memory share.
namespace gpuaccept::probes {

inline constexpr models::Index word_bytes = sizeof(std::uint32_t);

struct CopySizes {
  models::Index bytes;
  Sampling sampling;
};

/// A copy's rate in GB/s.
inline ProbeKind bandwidth(const std::string& name, const std::string& title, GpuPart part,
                           Peers peers = Peers::same_model) {
  return {name, title, "byte", "GB/s", 1e9, name + "_gb_per_second", part, peers};
}

/// Each rank sends other words, so that a copy which lands in the wrong place is seen.
inline models::Pattern pattern_of(int sender) { return {.key = static_cast<std::uint64_t>(sender)}; }

/// Device memory for one end of a copy. It starts with this rank's pattern in it.
class CopyBuffer {
 public:
  CopyBuffer(const Measurement& run, models::Index bytes)
      : backend_(run.backend), words_(bytes / word_bytes), memory_(backend_.allocate(bytes)) {
    backend_.instruments().write_pattern(memory_.get(), words_, pattern_of(run.job.rank()));
  }

  const models::Memory& memory() const { return memory_; }

  /// Makes every bit wrong, so that a copy which delivers nothing is seen. It is done on return.
  void clear_for(int sender) const {
    backend_.instruments().write_pattern(memory_.get(), words_, {pattern_of(sender).key, true});
    std::uint32_t first_word = 0;
    backend_.download(&first_word, memory_.get(), word_bytes);
  }

  std::int64_t wrong_words_from(int sender) const {
    return static_cast<std::int64_t>(
        backend_.instruments().count_wrong_words(memory_.get(), words_, pattern_of(sender)));
  }

 private:
  models::Backend& backend_;
  models::Index words_;
  models::Memory memory_;
};

/// A function that queues one copy.
inline std::function<void()> copier(models::Backend& backend, const models::Memory& to, const models::Memory& from,
                                    models::Index bytes) {
  return [=, &backend] { backend.instruments().copy_later(to.get(), from.get(), bytes); };
}

}  // namespace gpuaccept::probes
