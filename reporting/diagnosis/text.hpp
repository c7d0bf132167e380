#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Small scanning helpers. They ignore the locale, and none reads past its text. In a unity build the compiler runs out
// of its budget for inlining, so those that every line goes through insist on it.

namespace gpuaccept::logs {

inline constexpr std::size_t npos = std::string_view::npos;

// Objects, so that the scanners that take them inline them.
inline constexpr auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
inline constexpr auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
inline constexpr auto is_blank = [](char c) { return c == ' ' || c == '\t'; };
inline constexpr std::array<bool, 256> host_characters = [] {
  std::array<bool, 256> table{};
  for (char c = 0; c < 127; ++c)
    table[static_cast<unsigned char>(c)] = is_letter(c) || is_digit(c) || c == '-' || c == '.' || c == '_';
  return table;
}();
inline constexpr auto is_host_character = [](char c) { return host_characters[static_cast<unsigned char>(c)]; };

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != npos; }

template <class Parts>
bool contains_any(std::string_view text, const Parts& parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return contains(text, part); });
}

/// The longest start of `text` whose characters all pass `test`.
template <class Test>
[[gnu::always_inline]] inline std::string_view leading(std::string_view text, Test test) {
  std::size_t size = 0;
  while (size < text.size() && test(text[size])) ++size;
  return text.substr(0, size);
}

/// The longest end of `text` whose characters all pass `test`.
template <class Test>
[[gnu::always_inline]] inline std::string_view trailing(std::string_view text, Test test) {
  std::size_t start = text.size();
  while (start > 0 && test(text[start - 1])) --start;
  return text.substr(start);
}

[[gnu::always_inline]] inline std::string_view trim(std::string_view text) {
  text.remove_prefix(leading(text, is_blank).size());
  text.remove_suffix(trailing(text, is_blank).size());
  return text;
}

/// As `starts_with`, but with a literal it compiles to a few comparisons, where that calls memcmp.
[[gnu::always_inline]] inline bool begins(std::string_view text, std::string_view start) {
  return text.size() >= start.size() && std::memcmp(text.data(), start.data(), start.size()) == 0;
}

/// Removes `start` from the text, if it is there.
[[gnu::always_inline]] inline bool skip(std::string_view& text, std::string_view start) {
  if (!begins(text, start)) return false;
  text.remove_prefix(start.size());
  return true;
}

/// What follows the first `marker`; empty without one.
inline std::string_view after(std::string_view text, std::string_view marker) {
  const std::size_t at = text.find(marker);
  return at == npos ? std::string_view() : text.substr(at + marker.size());
}

/// What precedes the first `marker`; everything without one.
inline std::string_view before(std::string_view text, std::string_view marker) {
  return text.substr(0, text.find(marker));
}

inline std::string_view first_word(std::string_view text) {
  return leading(trim(text), [](char c) { return !is_blank(c); });
}

inline std::string_view last_word(std::string_view text) {
  return trailing(trim(text), [](char c) { return !is_blank(c); });
}

/// Whether `text` starts like `shape`, in which '9' is a digit, '8' a digit or a space, and 'a' a letter.
[[gnu::always_inline]] inline bool starts_like(std::string_view text, std::string_view shape) {
  if (text.size() < shape.size()) return false;
  for (std::size_t at = 0; at < shape.size(); ++at) {
    const char wanted = shape[at];
    const char c = text[at];
    const bool fits = wanted == '9'   ? is_digit(c)
                      : wanted == '8' ? is_digit(c) || c == ' '
                      : wanted == 'a' ? is_letter(c)
                                      : c == wanted;
    if (!fits) return false;
  }
  return true;
}

/// The digits at the start of `text`, if there are one to nine.
[[gnu::always_inline]] inline std::optional<int> leading_integer(std::string_view text) {
  int value = 0;
  std::size_t size = 0;
  for (; size < text.size() && is_digit(text[size]); ++size) {
    if (size == 9) return std::nullopt;
    value = 10 * value + (text[size] - '0');
  }
  return size == 0 ? std::nullopt : std::optional(value);
}

/// The number that is the whole of `text`. It may be negative, infinite or NaN.
inline std::optional<double> to_number(std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional(value) : std::nullopt;
}

/// Appends the words of `text`.
void split_words(std::string_view text, std::vector<std::string_view>& words);

/// The first letters and digits of `text`, in lower case, by which a title or a word is looked up.
std::string key_of(std::string_view text);

/// `text` as valid UTF-8 that cannot steer a terminal: other bytes become "\xNN". Cut after `most_bytes`, with "...".
std::string printable(std::string_view text, std::size_t most_bytes = 400);

/// Who printed a line, as far as its wrappers tell.
struct Label {
  std::string_view host;
  std::string_view pod;
  std::string_view tag;  ///< the launcher's own text for `task`, which it may repeat inside the line
  std::optional<int> task;
  std::optional<int> rank;
  bool kernel = false;
  bool system_log = false;    ///< syslog or the journal holds it, and named its host
  bool host_is_sure = false;  ///< what follows the host's name is surely a tool's first word
};

/// A line of an input. Its texts live only until the next line is read.
struct Line {
  std::string_view text;  ///< as the program printed it, with its indentation
  std::int64_t number = 0;
  int file = 0;                   ///< the input's place among those read
  std::string_view whole = text;  ///< with its prefixes, for quoting
  Label label;
  bool continues = false;  ///< a further piece of a very long line, which starts with the end of the piece before
  bool too_old = false;    ///< --since leaves it out, so it only gives context
  bool lacks_end = false;  ///< the input stops in it, so its last word may be cut short
};

}  // namespace gpuaccept::logs
