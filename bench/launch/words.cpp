#include "bench/launch/words.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "reporting/text/input_error.hpp"

namespace gpuaccept::launching {
namespace {

bool is_flag(std::string_view word, std::string_view flag) {
  return word.starts_with("--") && word.substr(2, word.find('=') - 2) == flag;
}

}  // namespace

bool Words::has(std::string_view flag) const {
  return std::ranges::any_of(words_, [&](const std::string& word) { return is_flag(word, flag); });
}

std::optional<std::string> Words::value(std::string_view flag) const {
  const std::vector<std::string> values = Words(*this).take(flag);
  if (values.size() > 1) throw InputError(fmt::format("--{} is given twice", flag));
  return values.empty() ? std::nullopt : std::optional(values.front());
}

std::vector<std::string> Words::take(std::string_view flag) {
  std::vector<std::string> values;
  std::vector<std::string> rest;
  for (auto word = words_.begin(); word != words_.end(); ++word) {
    if (!is_flag(*word, flag)) {
      rest.push_back(*word);
      continue;
    }
    std::string value;
    if (const std::size_t equals = word->find('='); equals != std::string::npos) {
      value = word->substr(equals + 1);
    } else if (word + 1 != words_.end()) {
      value = *++word;
    }
    if (value.empty() || value.starts_with("--")) throw InputError(fmt::format("--{} needs a value", flag));
    values.push_back(value);
  }
  words_ = std::move(rest);
  return values;
}

void Words::set(std::string_view flag, const std::string& value) {
  take(flag);
  words_.push_back(fmt::format("--{}={}", flag, value));
}

void Words::set(std::string_view flag) {
  if (!has(flag)) words_.push_back(fmt::format("--{}", flag));
}

void Words::set_to_resume() {
  set("resume");
  take("plan");
}

std::vector<std::string> Words::copy_of(const std::vector<std::string>& with_values,
                                        const std::vector<std::string>& switches) const {
  Words copy;
  copy.add_missing(*this, with_values, switches);
  return copy.words_;
}

void Words::add_missing(const Words& other, const std::vector<std::string>& with_values,
                        const std::vector<std::string>& switches) {
  for (const std::string& flag : with_values) {
    if (const auto given = other.value(flag); given && !has(flag)) set(flag, *given);
  }
  for (const std::string& flag : switches) {
    if (other.has(flag)) set(flag);
  }
}

}  // namespace gpuaccept::launching
