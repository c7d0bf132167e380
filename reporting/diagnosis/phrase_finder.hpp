#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace gpuaccept::logs {

/// Looks for many phrases in one pass, at a cost per byte that hardly depends on the text or on their number.
class PhraseFinder {
 public:
  /// The phrase must have four bytes or more and outlive the finder. At most 255 phrases.
  void add(std::string_view phrase, std::uint64_t tag) {
    std::uint8_t& head = heads_[bucket(phrase.data())];
    phrases_.push_back({phrase, tag, head});
    head = static_cast<std::uint8_t>(phrases_.size());
  }

  /// The tags of the phrases in `text`, or-ed together.
  std::uint64_t find(std::string_view text) const {
    std::uint64_t tags = 0;
    for (std::size_t at = 0; at + window_bytes <= text.size(); ++at) {
      for (std::uint8_t link = heads_[bucket(text.data() + at)]; link != 0; link = phrases_[link - 1].next) {
        const Phrase& phrase = phrases_[link - 1];
        if (text.substr(at).starts_with(phrase.text)) tags |= phrase.tag;
      }
    }
    return tags;
  }

 private:
  static constexpr std::size_t window_bytes = 4;
  static constexpr int bucket_bits = 14;

  struct Phrase {
    std::string_view text;
    std::uint64_t tag;
    std::uint8_t next;  ///< the next in its bucket, from 1; 0 ends the chain
  };

  static std::uint32_t bucket(const char* bytes) {
    std::uint32_t window = 0;
    std::memcpy(&window, bytes, window_bytes);
    return window * 0x9e3779b1U >> (32 - bucket_bits);
  }

  std::array<std::uint8_t, 1U << bucket_bits> heads_{};
  std::vector<Phrase> phrases_;
};

}  // namespace gpuaccept::logs
