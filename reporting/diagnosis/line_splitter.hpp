#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "reporting/text/utf8.hpp"

namespace gpuaccept::logs {

/// The text without colour codes and no-break spaces. It may lie in `buffer`.
std::string_view plain_text(std::string_view text, std::string& buffer);

/// Bytes to lines, in bounded memory. It reads UTF-8 and UTF-16, takes LF, CRLF and CR as line ends, and drops
/// byte-order marks, colour codes and empty lines. A very long line arrives in overlapping pieces, so no phrase is
/// lost.
class LineSplitter {
 public:
  using Sink = std::function<void(std::string_view text, std::int64_t line_number)>;

  static constexpr std::size_t overlap_bytes = 1024;  ///< NCCL and the kernel print no longer message

  explicit LineSplitter(Sink sink) : sink_(std::move(sink)) {}

  void feed(std::string_view bytes);
  void finish();

  /// The input's first few bytes, as they came.
  const std::string& head() const { return head_; }
  /// Whether the line in the sink is the input's last, and has no line end.
  bool line_lacks_end() const { return line_lacks_end_; }

 private:
  void split(std::string_view text);
  void hold(std::string_view text);
  void emit(std::string_view text, bool surely_plain = false);

  Sink sink_;
  std::string head_;
  std::optional<TextDecoder> decoder_;  ///< once the head is whole
  std::string held_;                    ///< the start of a line whose end is still to come
  std::string plain_;
  std::int64_t line_number_ = 1;
  bool after_carriage_return_ = false;
  bool line_lacks_end_ = false;
};

}  // namespace gpuaccept::logs
