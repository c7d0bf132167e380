#include "reporting/diagnosis/line_splitter.hpp"

#include <algorithm>

#include "reporting/diagnosis/text.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::size_t head_bytes = 8;
constexpr std::size_t piece_bytes = 65536;
constexpr std::size_t overlap_bytes = 1024;              // NCCL and the kernel print no longer message
constexpr std::string_view no_break_space = "\xc2\xa0";  // in text that was pasted from a web page
constexpr std::string_view utf8_mark = "\xef\xbb\xbf";

}  // namespace

void LineSplitter::feed(std::string_view bytes) {
  if (encoding_ == Encoding::unknown) {
    const std::string_view start = bytes.substr(0, head_bytes - head_.size());
    head_ += start;
    bytes.remove_prefix(start.size());
    if (head_.size() < head_bytes) return;
    choose_encoding();
  }
  for (std::size_t at = 0; at < bytes.size(); at += piece_bytes) decode(bytes.substr(at, piece_bytes));
}

void LineSplitter::finish() {
  if (encoding_ == Encoding::unknown) choose_encoding();
  emit(held_);
  held_.clear();
}

void LineSplitter::choose_encoding() {
  // Without a mark, UTF-16 shows by the zero in every other byte of ASCII.
  std::string zeros;
  for (const char byte : head_) zeros += byte == 0 ? '0' : 'x';
  if (head_.starts_with("\xff\xfe") || zeros == "x0x0x0x0") {
    encoding_ = Encoding::utf16_little;
  } else if (head_.starts_with("\xfe\xff") || zeros == "0x0x0x0x") {
    encoding_ = Encoding::utf16_big;
  } else {
    encoding_ = Encoding::utf8;
  }
  decode(head_);
}

void LineSplitter::decode(std::string_view bytes) {
  if (encoding_ == Encoding::utf8) return split(bytes);
  const std::string units = half_unit_ + std::string(bytes);
  const std::size_t high = encoding_ == Encoding::utf16_little ? 1 : 0;
  decoded_.clear();
  for (std::size_t at = 0; at + 1 < units.size(); at += 2) {
    const unsigned code =
        static_cast<unsigned char>(units[at + high]) << 8U | static_cast<unsigned char>(units[at + 1 - high]);
    if (code < 0x80) {
      decoded_ += static_cast<char>(code);
    } else if (code < 0x800) {
      decoded_ += {static_cast<char>(0xc0 | code >> 6), static_cast<char>(0x80 | (code & 0x3f))};
    } else {
      // Surrogates come out ill-formed and are escaped when quoted; no message that we read has any.
      decoded_ += {static_cast<char>(0xe0 | code >> 12), static_cast<char>(0x80 | (code >> 6 & 0x3f)),
                   static_cast<char>(0x80 | (code & 0x3f))};
    }
  }
  half_unit_ = units.substr(units.size() - units.size() % 2);
  split(decoded_);
}

void LineSplitter::split(std::string_view text) {
  // Each search is repeated only once it has been passed, so a file with one kind of line end is not read twice over.
  std::size_t line_feed = text.find('\n');
  std::size_t carriage_return = text.find('\r');
  std::size_t start = 0;
  while (line_feed != npos || carriage_return != npos) {
    const std::size_t end = std::min(line_feed, carriage_return);
    const std::string_view part = text.substr(start, end - start);
    const bool ends_crlf = after_carriage_return_ && part.empty() && end == line_feed;
    if (held_.empty()) {
      emit(part);
    } else {
      emit(held_ += part);
      held_.clear();
    }
    if (!ends_crlf) ++line_number_;
    start = end + 1;
    after_carriage_return_ = end == carriage_return;
    if (after_carriage_return_) {
      carriage_return = text.find('\r', start);
    } else {
      line_feed = text.find('\n', start);
    }
  }
  hold(text.substr(start));
}

void LineSplitter::hold(std::string_view text) {
  if (text.empty()) return;
  after_carriage_return_ = false;
  held_ += text;
  if (held_.size() < piece_bytes) return;
  emit(held_);
  held_.erase(0, held_.size() - overlap_bytes);
}

void LineSplitter::emit(std::string_view text) {
  skip(text, utf8_mark);  // on any line, since files get joined
  if (text.empty()) return;
  if (text.find('\x1b') == npos && !contains(text, no_break_space)) return sink_(text, line_number_);
  plain_.clear();
  while (!text.empty()) {
    if (skip(text, "\x1b[")) {
      text.remove_prefix(leading(text, [](char c) { return is_digit(c) || c == ';'; }).size());
      if (!text.empty() && is_letter(text.front())) text.remove_prefix(1);
    } else if (skip(text, no_break_space)) {
      plain_ += ' ';
    } else {
      const std::size_t size = 1 + leading(text.substr(1), [](char c) { return c != '\x1b' && c != '\xc2'; }).size();
      plain_ += text.substr(0, size);
      text.remove_prefix(size);
    }
  }
  sink_(plain_, line_number_);
}

}  // namespace gpuaccept::logs
