#include "reporting/diagnosis/line_splitter.hpp"

#include <algorithm>

#include "reporting/diagnosis/text.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::size_t piece_bytes = 65536;

constexpr std::string_view no_break_space = "\xc2\xa0";  // in text that was pasted from a web page

bool is_plain(std::string_view text) { return text.find('\x1b') == npos && !contains(text, no_break_space); }

}  // namespace

std::string_view plain_text(std::string_view text, std::string& buffer) {
  if (is_plain(text)) return text;
  buffer.clear();
  while (!text.empty()) {
    if (skip(text, "\x1b[")) {
      text.remove_prefix(leading(text, [](char c) { return is_digit(c) || c == ';'; }).size());
      if (!text.empty() && is_letter(text.front())) text.remove_prefix(1);
    } else if (skip(text, no_break_space)) {
      buffer += ' ';
    } else {
      const std::size_t size = 1 + leading(text.substr(1), [](char c) { return c != '\x1b' && c != '\xc2'; }).size();
      buffer += text.substr(0, size);
      text.remove_prefix(size);
    }
  }
  return buffer;
}

void LineSplitter::feed(std::string_view bytes) {
  if (!decoder_) {
    const std::string earlier_bytes = head_;
    head_ += bytes.substr(0, TextDecoder::head_bytes - head_.size());
    if (head_.size() < TextDecoder::head_bytes) return;
    split(decoder_.emplace(head_).decode(earlier_bytes));
  }
  for (std::size_t at = 0; at < bytes.size(); at += piece_bytes) split(decoder_->decode(bytes.substr(at, piece_bytes)));
}

void LineSplitter::finish() {
  if (!decoder_) split(decoder_.emplace(head_).decode(head_));
  line_lacks_end_ = true;
  emit(held_);
  held_.clear();
}

void LineSplitter::split(std::string_view text) {
  // Each search is repeated only once it has been passed, so a file with one kind of line end is not read twice over.
  std::size_t line_feed = text.find('\n');
  std::size_t carriage_return = text.find('\r');
  std::size_t start = 0;
  const bool all_plain = is_plain(text);
  while (line_feed != npos || carriage_return != npos) {
    const std::size_t end = std::min(line_feed, carriage_return);
    const std::string_view part = text.substr(start, end - start);
    const bool ends_crlf = after_carriage_return_ && part.empty() && end == line_feed;
    if (held_.empty()) {
      emit(part, all_plain);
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

void LineSplitter::emit(std::string_view text, bool surely_plain) {
  skip(text, byte_order_mark);  // on any line, since files get joined
  if (text.empty()) return;
  sink_(surely_plain ? text : plain_text(text, plain_), line_number_);
}

}  // namespace gpuaccept::logs
