// The tables of nccl-tests. They are read by their headers, since the columns vary with the version and the collective.

#include <boost/algorithm/string/replace.hpp>
#include <fmt/format.h>

#include "reporting/diagnosis/nccl_tests/run_recorder.hpp"
#include "reporting/diagnosis/wrappers.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::size_t longest_row_bytes = 1024;
constexpr double largest_measurement = 1e15;
constexpr std::string_view tests_phrases[] = {
    "Collective test starting", "nThread ", " Pid  ", " Group ", " busbw", "\tbusbw", "Avg bus bandwidth"};

double measurement(std::string_view word) {
  const std::optional<double> value = to_number(word);
  if (!value || !(*value >= 0 && *value <= largest_measurement))
    throw InputError(
        fmt::format("'{}' is no measurement that nccl-tests could print in this column", printable(word, 40)));
  return *value;
}

/// A row starts with its size, its count and the name of its type.
bool starts_row(const std::vector<std::string_view>& words) {
  return words.size() >= 3 && std::ranges::all_of(words[0], is_digit) && std::ranges::all_of(words[1], is_digit) &&
         is_letter(words[2].front());
}

/// In the order in which a run prints them.
enum class Comment { none, program, settings, rank, header, checks, average };

Comment kind_of_comment(std::string_view text) {
  text = text.substr(0, longest_row_bytes);
  skip(text, "#");
  text = trim(text);
  if (begins(text, "Collective test starting: ")) return Comment::program;
  if (begins(text, "nThread ") && contains(text, "nGpus")) return Comment::settings;
  if (begins(text, "Rank ") && contains(text, "Pid ")) return Comment::rank;
  if ((begins(text, "size") || begins(text, "bytes")) && contains(text, "algbw") && contains(text, "busbw"))
    return Comment::header;
  if (contains(text, "Out of bounds values")) return Comment::checks;
  return begins(text, "Avg bus bandwidth") ? Comment::average : Comment::none;
}

/// Hydra's -prepend-pattern, and Cray's labels, can be any text. What precedes the first line of a run shows it.
std::string_view pattern_before_title(std::string_view text) {
  if (text.starts_with('#') || !contains(text, "# ")) return {};
  const std::string_view pattern = before(text, "# ");
  const Comment comment = kind_of_comment(text.substr(pattern.size()));
  const bool is_title = comment == Comment::program || comment == Comment::settings;
  const bool ends_like_a_tag = pattern.size() > 2 && !is_host_character(pattern.back());
  return is_title && ends_like_a_tag ? pattern : "";
}

class NcclTestsReader : public BlockReader {
 public:
  using BlockReader::BlockReader;

  bool read(const Line& line) override {
    Line cut = line;
    cut.text = trim(line.text).substr(0, longest_row_bytes);
    if (const std::string_view pattern = pattern_before_title(cut.text); !pattern.empty()) pattern_ = pattern;
    const bool has_pattern = !pattern_.empty() && begins(cut.text, pattern_);
    if (has_pattern) boost::replace_all(untagged_ = cut.text, pattern_, " ");
    const std::string_view text = trim(has_pattern ? untagged_ : without_inner_tags(cut, untagged_));
    if (text.empty()) return false;
    if (is_digit(text.front()) || begins(text, "N/A")) return reached_ == Comment::header && read_row(text);
    const Comment comment = kind_of_comment(text);
    if (comment == Comment::none) return false;
    // A step back is a further run. Ranks of runs that share an output are not told apart, and show as such steps.
    if (run_ && (comment < reached_ || (comment == reached_ && comment != Comment::rank))) cut_off();
    if (!run_) run_.emplace(learnt(), line);
    run_->reach(line);
    read_comment(comment, text);
    return true;
  }

  void cut_off() override {
    if (!run_) return;
    if (reached_ < Comment::checks)
      learnt().note_unfinished("nccl-tests stopped before its last line, so the run died or the file is truncated");
    run_->finish();
    run_.reset();
    reached_ = Comment::none;
  }

 private:
  static constexpr std::size_t absent = npos;

  void read_comment(Comment comment, std::string_view text) {
    if (comment == Comment::rank) return read_rank(text);
    const std::string_view value = trim(after(text, ":"));
    if (comment == Comment::checks && !contains(value, "FAILED") && !contains(value, "OK"))
      return;  // cut in the middle
    if (comment == Comment::average) {
      if (contains(value, "FAILED")) run_->mark_under_own_minimum();
      cut_off();
      return close();
    }
    reached_ = comment;
    if (comment == Comment::program) run_->set_program(first_word(value));
    if (comment == Comment::settings) run_->set_gpus_per_thread(leading_integer(after(text, "nGpus ")).value_or(1));
    if (comment == Comment::header) read_header(text.substr(text.starts_with('#') ? 1 : 0));
    if (comment == Comment::checks)
      run_->add_failed_checks(std::max(measurement(first_word(value)), contains(value, "FAILED") ? 1.0 : 0.0));
  }

  /// "#  Rank  3 Group  0 Pid  20003 on  node07 device  3 [0000:5d:00] NVIDIA B200"; older versions have no group.
  void read_rank(std::string_view text) {
    reached_ = Comment::rank;
    const std::size_t address_end = text.find(']');
    words_.clear();
    split_words(text.substr(0, address_end), words_);
    const auto word_after = [&](std::string_view word) {
      const auto found = std::ranges::find(words_, word);
      return words_.end() - found > 1 ? found[1] : std::string_view();
    };
    // Where "device" does not follow the host, the line was torn.
    const std::string_view host = word_after(word_after("on")) == "device" ? word_after("on") : "";
    run_->add_rank(leading_integer(word_after("Rank")).value_or(0), leading_integer(word_after("Group")).value_or(0),
                   host, address_end == npos ? "" : trim(text.substr(address_end + 1)));
  }

  void read_header(std::string_view text) {
    words_.clear();
    split_words(text, words_);
    if (words_.back() == "timestamp") words_.pop_back();
    width_ = words_.size();
    columns_ = {};
    row_start_.clear();
    for (std::size_t column = 0; column < width_; ++column) {
      const std::string_view name = words_[column];
      if (name == "redop") columns_.reduction = column;
      if (name == "root") columns_.root = column;
      if (name == "time" || name == "cputime") columns_.times.push_back(column);
      if (name == "algbw") columns_.algorithm_rates.push_back(column);
      if (name == "busbw") columns_.bus_rates.push_back(column);
      if (name == "#wrong" || name == "error" || name == "res") columns_.checks.push_back(column);
      columns_.counts_wrong |= name == "#wrong";
    }
  }

  /// Splits a row, or its start. The all-to-all of 2021 leaves its reduction blank.
  void split_row(std::string_view text) {
    words_.clear();
    split_words(text, words_);
    const std::size_t reduction = columns_.reduction;
    if (starts_row(words_) && reduction < words_.size() && !is_letter(words_[reduction].front()))
      words_.insert(words_.begin() + static_cast<std::ptrdiff_t>(reduction), "none");
  }

  /// A row is printed in pieces, so another line may land inside it.
  bool read_row(std::string_view text) {
    if (text.find('N') != npos) text = before(text, "NCCL version");
    split_row(text);
    if (starts_row(words_)) {
      row_start_.clear();
      if (words_.size() >= width_) return take_row();
      row_start_ = text;
      return true;
    }
    if (row_start_.empty() || (words_.front() != "N/A" && words_.front().find_first_of(":/") != npos)) return false;
    split_row((row_start_ += ' ') += text);
    if (words_.size() < width_) return true;
    // Another program's line may have been taken for the rest of the row.
    const auto are_numbers = [&](const std::vector<std::size_t>& columns) {
      return std::ranges::all_of(columns, [&](std::size_t column) { return to_number(words_[column]).has_value(); });
    };
    if (are_numbers(columns_.times) && are_numbers(columns_.algorithm_rates) && are_numbers(columns_.bus_rates))
      take_row();
    row_start_.clear();
    return true;
  }

  bool take_row() {
    if (columns_.bus_rates.empty() || columns_.algorithm_rates.empty()) return false;
    for (const std::size_t column : columns_.times) measurement(words_[column]);
    measurement(words_[columns_.algorithm_rates.back()]);
    NcclTestsRow row{.bytes = measurement(words_[0]),
                     .type = words_[2],
                     .reduction = columns_.reduction == absent ? "" : words_[columns_.reduction],
                     .has_root = columns_.root != absent && is_digit(words_[columns_.root].front()),
                     .algorithm_rate = measurement(words_[columns_.algorithm_rates.front()]),
                     .bus_rate = measurement(words_[columns_.bus_rates.front()]),
                     .bus_rate_in_place = measurement(words_[columns_.bus_rates.back()])};
    for (const std::size_t column : columns_.checks) {
      if (std::string_view("N/A").starts_with(words_[column])) continue;
      (column == columns_.checks.front() ? row.checked : row.checked_in_place) = true;
      if (columns_.counts_wrong && words_[column] != "0") row.wrong += measurement(words_[column]);
    }
    run_->add_row(row);
    return true;
  }

  /// The lists have the column out of place first.
  struct Columns {
    std::size_t reduction = absent;
    std::size_t root = absent;
    std::vector<std::size_t> times;
    std::vector<std::size_t> algorithm_rates;
    std::vector<std::size_t> bus_rates;
    std::vector<std::size_t> checks;
    bool counts_wrong = false;  ///< the old layout has a rounding error there, which counts nothing
  };

  std::optional<RunRecorder> run_;
  Comment reached_ = Comment::none;
  Columns columns_;
  std::size_t width_ = 0;  ///< the words in a row, without a timestamp
  std::string row_start_;  ///< of a row that another line cut in two
  std::string pattern_;
  std::string untagged_;
  std::vector<std::string_view> words_;
};

bool opens_nccl_tests(std::string_view text) {
  const Comment comment = kind_of_comment(text.substr(pattern_before_title(text).size()));
  return comment != Comment::none && comment != Comment::checks &&
         (comment != Comment::average || contains(text, "FAILED"));
}

}  // namespace

const BlockKind blocks::nccl_tests{tests_phrases, opens_nccl_tests, make_reader<NcclTestsReader>};

}  // namespace gpuaccept::logs
