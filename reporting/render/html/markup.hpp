#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <fmt/format.h>

#include "reporting/results/verdict.hpp"

namespace gpuaccept::render {

/// A piece of a page. Text that becomes one is escaped, and cut short if it is very long, so only the patterns given to
/// html() can make an element.
class Html {
 public:
  Html() = default;
  Html(std::string_view text);
  Html(const std::string& text) : Html(std::string_view(text)) {}
  Html(const char* text) : Html(std::string_view(text)) {}
  static Html trusted(std::string markup);

  const std::string& markup() const { return markup_; }
  bool empty() const { return markup_.empty(); }
  Html& operator+=(const Html& more);

 private:
  std::string markup_;
};

/// As fmt::format, for arguments that are numbers, text or Html.
template <std::size_t length, typename... Arguments>
Html html(const char (&pattern)[length], const Arguments&... arguments) {
  [[maybe_unused]] const auto spelled = []<typename Argument>(const Argument& argument) {
    if constexpr (std::is_arithmetic_v<Argument>) {
      return argument;
    } else {
      return Html(argument).markup();
    }
  };
  return Html::trusted(fmt::format(fmt::runtime(pattern), spelled(arguments)...));
}

/// At most this many bytes, with an ellipsis for the rest.
std::string clipped(std::string_view text, std::size_t most_bytes);

/// "node07" for "node07.example.org". An address stays whole.
std::string without_domain(const std::string& host);

/// A word and a sign, so that it does not rest on colour.
Html badge(Status status);
std::string_view sign_of(Status status);

/// Both are empty where the body is.
Html subsection(std::string_view title, const Html& body);
Html figure(std::string_view title, const Html& body, const Html& caption = {});

class Table {
 public:
  /// A heading that starts with '>' is that of a column of numbers. Rows past `most_rows` are only counted.
  explicit Table(std::vector<std::string_view> headings, std::size_t most_rows = 200);

  void add(const std::vector<Html>& cells);
  /// Empty without rows.
  Html markup() const;

 private:
  std::vector<std::string_view> headings_;
  std::size_t most_rows_;
  std::size_t rows_ = 0;
  Html body_;
};

}  // namespace gpuaccept::render
