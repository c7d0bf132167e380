#include "reporting/criteria/toml_document.hpp"

#include <sstream>

#include <fmt/format.h>

#include "reporting/text/input_error.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept::acceptance {
namespace {

/// toml++ limits the nesting of brackets, but follows a.b.c... until the stack overflows.
void refuse_deep_keys(std::string_view text, const std::string& file) {
  constexpr int most_dots = 100;
  int dots = 0;
  for (const char letter : text) {
    if (letter == '\n') dots = 0;
    if (letter == '.' && ++dots > most_dots) {
      throw InputError(fmt::format("{} nests too deeply: a line has more than {} dots", file, most_dots));
    }
  }
}

}  // namespace

toml::table parse_toml(std::string_view bytes, const std::string& file) {
  const std::string text = decode_text(bytes);
  refuse_deep_keys(text, file);
  try {
    toml::table table = toml::parse(text, file);
    if (table.empty()) throw InputError(file + " is empty: it sets nothing");
    return table;
  } catch (const toml::parse_error& error) {
    throw InputError(
        fmt::format("{}, line {}: not valid TOML: {}", file, error.source().begin.line, error.description()));
  }
}

std::string toml_string(const std::string& text) {
  const toml::value<std::string> value(valid_utf8(text));
  std::ostringstream stream;
  stream << toml::toml_formatter(value, toml::format_flags::none);
  return stream.str();
}

void refuse_at(const toml::node& node, const std::string& problem) {
  const toml::source_region& source = node.source();
  throw InputError(fmt::format("{}, line {}: {}", source.path ? *source.path : "TOML", source.begin.line, problem));
}

}  // namespace gpuaccept::acceptance
