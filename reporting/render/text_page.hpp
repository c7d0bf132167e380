#pragma once

#include <algorithm>
#include <sstream>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "reporting/results/verdict.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept::render {

inline constexpr std::size_t page_columns = 116;

using Row = std::vector<std::string>;

/// Text that is added here cannot move the cursor or start a line, whoever wrote it.
class Page {
 public:
  explicit Page(bool colour) : colour_(colour) {}

  void blank_line() {
    if (!text_.empty() && !text_.ends_with("\n\n")) text_ += '\n';
  }

  /// `alignment` has '<' or '>' for each column, or '*' for a column of statuses.
  void table(std::vector<Row> rows, std::string_view alignment) {
    std::vector<std::size_t> widths(alignment.size());
    for (Row& row : rows) {
      for (std::size_t column = 0; column < row.size(); ++column) {
        row[column] = terminal_safe(row[column]);
        widths[column] = std::max(widths[column], row[column].size());
      }
    }
    for (const Row& row : rows) {
      for (std::size_t column = 0; column < row.size(); ++column) {
        const std::string cell = alignment[column] == '*' ? painted(row[column]) : row[column];
        const std::string padding(widths[column] - row[column].size(), ' ');
        text_.append(alignment[column] == '>' ? padding + cell : cell + padding).append("  ");
      }
      text_.erase(text_.find_last_not_of(' ') + 1).push_back('\n');
    }
  }

  void paragraph(std::string_view text, std::string_view indent = "") {
    std::istringstream words(terminal_safe(text));
    std::string line(indent);
    for (std::string word; words >> word;) {
      const bool first_word = line.size() == indent.size();
      if (!first_word && line.size() + 1 + word.size() > page_columns) {
        text_.append(line).push_back('\n');
        line = "  " + word;
      } else {
        line += first_word ? word : " " + word;
      }
    }
    text_.append(line).push_back('\n');
  }

  /// One line, however long, so that a script can find it.
  void verdict_line(Outcome outcome, std::string_view remarks) {
    text_ += fmt::format("Verdict: {}{}\n", painted(std::string(name_of(outcome))), remarks);
  }

  /// For what is to be copied, which a line break would spoil.
  void unbroken_line(std::string_view text) { text_.append(terminal_safe(text)).push_back('\n'); }

  const std::string& text() const { return text_; }

 private:
  std::string painted(const std::string& status) const {
    const auto is = [&](Status one, Outcome other) { return status == name_of(one) || status == name_of(other); };
    if (!colour_) return status;
    if (is(Status::pass, Outcome::pass)) return "\x1b[32m" + status + "\x1b[0m";
    if (is(Status::fail, Outcome::fail)) return "\x1b[1;31m" + status + "\x1b[0m";
    const bool doubtful = is(Status::warn, Outcome::warn) || is(Status::not_measured, Outcome::incomplete);
    return doubtful ? "\x1b[33m" + status + "\x1b[0m" : status;
  }

  bool colour_;
  std::string text_;
};

}  // namespace gpuaccept::render
