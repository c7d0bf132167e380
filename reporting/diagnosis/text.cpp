#include "reporting/diagnosis/text.hpp"

#include <fmt/format.h>

namespace gpuaccept::logs {
namespace {

/// The length of the well-formed, visible UTF-8 character that starts `text`, else 0.
std::size_t visible_character_bytes(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const std::size_t size = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < size) return 0;
  std::uint32_t code = lead & (0x7fU >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  const std::uint32_t least = size == 4 ? 0x10000 : size == 3 ? 0x800 : 0xa0;
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  const bool reorders_text = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code < least || code > 0x10ffff || surrogate || reorders_text ? 0 : size;
}

}  // namespace

void split_words(std::string_view text, std::vector<std::string_view>& words) {
  while (true) {
    text.remove_prefix(leading(text, is_blank).size());
    if (text.empty()) return;
    words.push_back(leading(text, [](char c) { return !is_blank(c); }));
    text.remove_prefix(words.back().size());
  }
}

std::string printable(std::string_view text, std::size_t most_bytes) {
  std::string out;
  out.reserve(std::min(text.size(), most_bytes));
  while (!text.empty() && out.size() < most_bytes) {
    const std::size_t size = visible_character_bytes(text);
    if (size > 0) {
      out += text.substr(0, size);
    } else if (text.front() == '\t') {
      out += ' ';
    } else {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    }
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  if (!text.empty()) out += "...";
  return out;
}

}  // namespace gpuaccept::logs
