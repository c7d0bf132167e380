#include "reporting/diagnosis/nccl_tests_reader.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "reporting/diagnosis/prefix.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::size_t most_test_hosts = 16'384;
constexpr std::size_t longest_row_bytes = 1024;
constexpr std::int64_t most_wrong = 1'000'000'000'000'000;  // so that sums cannot overflow

double measurement(std::string_view word, const Line& line) {
  const std::optional<double> value = to_number(word);
  if (!value || !std::isfinite(*value) || *value < 0) {
    throw InputError(fmt::format("line {}: '{}' is no measurement that nccl-tests could print in this column",
                                 line.number, printable(word, 40)));
  }
  return *value;
}

/// A row starts with its size, its count and the name of its type.
bool starts_row(const std::vector<std::string_view>& words) {
  return words.size() >= 3 && std::ranges::all_of(words[0], is_digit) && std::ranges::all_of(words[1], is_digit) &&
         is_letter(words[2].front());
}

}  // namespace

void NcclTestsReader::add_phrases(PhraseFinder& finder, std::uint64_t tag) {
  for (const std::string_view phrase : {"nThread ", " Rank ", " busbw", "\tbusbw", "Out of bounds values"})
    finder.add(phrase, tag);
}

void NcclTestsReader::read_comment(const Line& line) {
  std::string_view text = split_prefix(line.text.substr(0, longest_row_bytes)).rest;
  if (contains(text, "Out of bounds values")) return read_footer(text, line);
  skip(text, "#");
  text = trim(text);
  if (text.starts_with("nThread ") && contains(text, "nGpus")) {
    cut_short_ |= in_run_;
    saw_banner_ = in_run_ = true;
    in_table_ = false;
    ranks_in_run_ = 0;
  } else if (text.starts_with("Rank ") && contains(text, " Pid ")) {
    table_.ranks = std::max(table_.ranks, ++ranks_in_run_);
    const Name host = names_.host(first_word(after(text, " on ")));
    if (host != no_name && table_.hosts.size() < most_test_hosts) table_.hosts.insert(names_.text(host));
  } else if ((first_word(text) == "size" || first_word(text) == "bytes") && contains(text, "algbw")) {
    read_header(text);
  }
}

void NcclTestsReader::read_header(std::string_view text) {
  words_.clear();
  split_words(text, words_);
  if (words_.back() == "timestamp") words_.pop_back();
  const auto busbw = std::ranges::find(words_, "busbw");
  if (busbw == words_.end()) return;
  cut_short_ |= in_table_;
  in_run_ = in_table_ = true;
  width_ = words_.size();
  busbw_column_ = busbw - words_.begin();
  measured_columns_.clear();
  wrong_columns_.clear();
  has_error_column_ = false;
  row_start_.clear();
  for (std::size_t column = 0; column < width_; ++column) {
    const std::string_view name = words_[column];
    if (name == "time" || name == "cputime" || name == "algbw" || name == "busbw") measured_columns_.push_back(column);
    if (name == "#wrong" || name == "error" || name == "res") wrong_columns_.push_back(column);
    has_error_column_ |= name == "error" || name == "res";
  }
}

/// The footer counts failed checks. It is the only count in the old layout, and it covers rows that were garbled.
void NcclTestsReader::read_footer(std::string_view text, const Line& line) {
  if (!in_table_) return;
  const std::string_view verdict = trim(after(after(text, "Out of bounds values"), ":"));
  const bool failed = contains(verdict, "FAILED");
  if (!failed && !contains(verdict, "OK")) return;  // cut in the middle
  const double checks = std::min<double>(measurement(first_word(verdict), line), most_wrong);
  const std::int64_t at_least = std::max<std::int64_t>(std::llround(checks), failed ? 1 : 0);
  if (wrong_in_run_ == 0) table_.wrong = std::min(table_.wrong + at_least, most_wrong);
  wrong_in_run_ = ranks_in_run_ = 0;
  in_run_ = in_table_ = false;
}

void NcclTestsReader::read_row(std::string_view text, const Line& line) {
  text = before(split_prefix(text.substr(0, longest_row_bytes)).rest, "NCCL version");
  if (text.empty() || !(is_digit(text.front()) || text.starts_with("N/A"))) return;
  words_.clear();
  split_words(text, words_);
  if (starts_row(words_)) {
    row_start_.clear();
    if (words_.size() >= width_) return take_row(line);
    row_start_ = text;
  } else if (!row_start_.empty() && std::ranges::all_of(words_.front(), [](char c) { return c != ':' && c != '/'; })) {
    (row_start_ += ' ') += text;
    words_.clear();
    split_words(row_start_, words_);
    if (words_.size() < width_) return;
    // Another program's line may have been taken for the rest of the row.
    const auto is_number = [&](std::size_t column) { return to_number(words_[column]).has_value(); };
    if (std::ranges::all_of(measured_columns_, is_number)) take_row(line);
    row_start_.clear();
  }
}

void NcclTestsReader::take_row(const Line& line) {
  for (const std::size_t column : measured_columns_) measurement(words_[column], line);
  table_.peak_busbw_gbps = std::max(table_.peak_busbw_gbps.value_or(0), measurement(words_[busbw_column_], line));
  ++table_.rows;
  for (const std::size_t column : wrong_columns_) {
    if (std::string_view("N/A").starts_with(words_[column])) continue;
    table_.checked = true;
    if (has_error_column_) continue;
    const std::int64_t wrong = std::llround(std::min<double>(measurement(words_[column], line), most_wrong));
    wrong_in_run_ = std::min(wrong_in_run_ + wrong, most_wrong);
    table_.wrong = std::min(table_.wrong + wrong, most_wrong);
  }
}

}  // namespace gpuaccept::logs
