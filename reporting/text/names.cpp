#include "reporting/text/names.hpp"

#include <cctype>

namespace gpuaccept {

std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  bool inside_word = false;
  for (const unsigned char letter : name) {
    const bool belongs = std::isalnum(letter) != 0;
    if (belongs && !inside_word) words.emplace_back();
    if (belongs) words.back() += static_cast<char>(std::tolower(letter));
    inside_word = belongs;
  }
  return words;
}

std::string plain_name(std::string_view name) {
  std::string plain;
  for (const std::string& word : words_of(name)) plain += word;
  return plain;
}

}  // namespace gpuaccept
