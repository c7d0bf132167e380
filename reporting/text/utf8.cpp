#include "reporting/text/utf8.hpp"

#include <array>

#include <fmt/format.h>

namespace gpuaccept {
namespace {

constexpr char32_t replacement_character = 0xFFFD;

bool is_surrogate(char32_t code) { return code >= 0xD800 && code <= 0xDFFF; }

/// Removes the first character from `text`, or one byte if none starts there.
char32_t take_character(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  const std::size_t following = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < following) return replacement_character;
  char32_t code = lead & (0x3FU >> following);
  for (const unsigned char byte : text.substr(0, following)) {
    if ((byte & 0xC0U) != 0x80) return replacement_character;
    code = code << 6U | (byte & 0x3FU);
  }
  constexpr std::array<char32_t, 4> least{0, 0x80, 0x800, 0x10000};
  if (code < least.at(following) || code > 0x10FFFF || is_surrogate(code)) return replacement_character;
  text.remove_prefix(following);
  return code;
}

void append_character(std::string& text, char32_t code) {
  const unsigned following = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr std::array<unsigned, 4> lead{0x00, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(lead.at(following) | code >> (6 * following));
  for (unsigned left = following; left > 0; --left)
    text += static_cast<char>(0x80U | (code >> (6 * (left - 1)) & 0x3FU));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first * 256 + second : second * 256 + first;
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xFC00U) == 0xD800 && at + 3 < bytes.size() && (unit(at + 2) & 0xFC00U) == 0xDC00) {
      at += 2;
      code = 0x10000 + (code - 0xD800) * 0x400 + (unit(at) - 0xDC00);
    }
    append_character(text, is_surrogate(code) ? replacement_character : code);
  }
  return text;
}

}  // namespace

std::string valid_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const char32_t code = take_character(text);
    append_character(valid, code == 0 ? replacement_character : code);
  }
  return valid;
}

std::string terminal_safe(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const char32_t code = take_character(text);
    const bool reorders_text = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    if (code < 0x20 || (code >= 0x7F && code < 0xA0)) {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned>(code));
    } else {
      append_character(safe, reorders_text ? replacement_character : code);
    }
  }
  return safe;
}

std::string decode_text(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE")) return from_utf16(bytes.substr(2), false);
  if (bytes.starts_with("\xFE\xFF")) return from_utf16(bytes.substr(2), true);
  // Without a mark, UTF-16 shows in the NUL beside an ASCII letter.
  if (bytes.size() >= 2 && (bytes[0] == '\0') != (bytes[1] == '\0')) return from_utf16(bytes, bytes[0] == '\0');
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  return valid_utf8(bytes);
}

}  // namespace gpuaccept
