#include "reporting/text/words.hpp"

#include <cctype>
#include <cmath>
#include <numeric>
#include <utility>

#include <boost/algorithm/string.hpp>

#include "reporting/text/lists.hpp"

namespace gpuaccept {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const bool differs = std::tolower(letter) != std::tolower(static_cast<unsigned char>(b[j - 1]));
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (differs ? 1 : 0)}));
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  for (const unsigned char letter : name) {
    if (std::isalnum(letter) == 0) {
      words.emplace_back();
    } else {
      words.back() += static_cast<char>(std::tolower(letter));
    }
  }
  std::erase(words, "");
  return words;
}

std::string plain_name(std::string_view name) { return joined(words_of(name), ""); }
std::string lower_case(std::string_view text) { return boost::to_lower_copy(std::string(text)); }
std::string trimmed(std::string_view text) { return boost::trim_copy(std::string(text)); }

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  boost::split(pieces, text, [=](char letter) { return letter == separator; });
  if (pieces.back().empty()) pieces.pop_back();
  return transformed(pieces, trimmed);
}

std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known) {
  constexpr std::size_t longest_word = 100;
  if (typed.size() > longest_word) return "";
  const std::string* nearest = nullptr;
  std::size_t least = std::max<std::size_t>(2, typed.size() / 3) + 1;
  for (const std::string& word : known) {
    std::size_t distance = edit_distance(typed, word);
    // Cutting a word short counts as one slip.
    if (typed.size() >= 4) distance = std::min(distance, 1 + edit_distance(typed, word.substr(0, typed.size())));
    if (distance < least) {
      least = distance;
      nearest = &word;
    }
  }
  return nearest == nullptr ? "" : " Did you mean '" + *nearest + "'?";
}

std::string grouped(double number, int decimals) {
  if (!(std::abs(number) < 1e15)) return fmt::format("{:.3g}", number);
  std::string text = fmt::format("{:.{}f}", number, decimals);
  const std::size_t sign = text.starts_with('-') ? 1 : 0;
  for (std::size_t end = std::min(text.find('.'), text.size()); end > sign + 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string duration_of(double seconds) {
  if (seconds < 120) return fmt::format("{:.3g} s", seconds);
  return seconds < 2 * 3600 ? fmt::format("{:.1f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(static_cast<double>(count)), noun, count == 1 ? "" : "s");
}

}  // namespace gpuaccept
