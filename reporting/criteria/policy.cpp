#include "reporting/criteria/policy.hpp"

#include <cmath>
#include <stdexcept>

#include <fmt/format.h>

#include "reporting/criteria/built_in.hpp"
#include "reporting/criteria/toml_document.hpp"
#include "reporting/text/spelling.hpp"

namespace gpuaccept::acceptance {
namespace {

std::vector<std::string> policy_lines() {
  std::vector<std::string> lines(1);
  for (const char letter : policy_toml.substr(0, policy_toml.size() - 1)) {
    if (letter == '\n') {
      lines.emplace_back();
    } else {
      lines.back() += letter;
    }
  }
  return lines;
}

/// Each value under "section.key". An empty section stands for itself, so that a mistyped one is noticed.
std::vector<std::pair<std::string, const toml::node*>> flatten(const toml::table& document) {
  std::vector<std::pair<std::string, const toml::node*>> values;
  for (const auto& [section, node] : document) {
    const toml::table* table = node.as_table();
    if (table == nullptr || table->empty()) {
      values.emplace_back(section.str(), &node);
      continue;
    }
    for (const auto& [key, value] : *table) values.emplace_back(fmt::format("{}.{}", section.str(), key.str()), &value);
  }
  return values;
}

double checked_switch(const std::string& key, const toml::node& node) {
  if (!node.is_boolean()) refuse_at(node, key + " must be true or false");
  return node.value_or(false) ? 1 : 0;
}

double checked_number(const std::string& key, const toml::node& node) {
  if (node.is_string()) refuse_at(node, key + " must be a plain number, without quotes or a unit");
  const double number = node.is_number() ? node.value_or<double>(NAN) : NAN;
  const bool upper_limit = key.find("_above") != std::string::npos || key.find("_from") != std::string::npos;
  if (upper_limit && number == INFINITY) return number;
  if (key.ends_with("_count")) {
    if (!(number >= 1 && number <= 1e6) || number != std::floor(number)) {
      refuse_at(node, key + " must be a whole number from 1 to 1000000");
    }
  } else if (key.ends_with("_c") || key.ends_with("_gbps")) {
    if (!(number >= 0 && number <= 1e6)) refuse_at(node, key + " must be a number from 0 to 1000000");
  } else if (!(number >= 0 && number <= 2)) {
    // Taken at its word, "fail_above = 10" would let everything pass.
    refuse_at(node, key + " must be a fraction from 0 to 2: write 10% as 0.10");
  }
  return number;
}

}  // namespace

Policy::Policy() {
  const toml::table document = parse_toml(policy_toml, "the built-in policy");
  const std::vector<std::string> lines = policy_lines();
  for (const auto& [key, node] : flatten(document)) {
    const double value = node->is_boolean() ? checked_switch(key, *node) : checked_number(key, *node);
    const std::size_t line = node->source().begin.line - 1;
    settings_[key] = {value, value, node->is_boolean(), lines.at(line).ends_with("# ours"), line};
  }
}

Policy::Policy(std::string_view toml_bytes, const std::string& file) : Policy() {
  const toml::table document = parse_toml(toml_bytes, file);
  for (const auto& [key, node] : flatten(document)) {
    if (const auto found = settings_.find(key); found != settings_.end()) {
      found->second.value = found->second.is_switch ? checked_switch(key, *node) : checked_number(key, *node);
      continue;
    }
    const auto next = settings_.lower_bound(key + ".");
    if (node->is_table() && next != settings_.end() && next->first.starts_with(key + ".")) continue;
    refuse_at(*node, fmt::format("unknown key '{:.80}'.{} 'gpuaccept policy' lists every key", key, suggestion(key)));
  }
}

Source Policy::source(const std::string& key) const {
  const Setting& found = setting(key);
  if (found.value != found.built_in) return Source::overridden;
  return found.ours ? Source::ours : Source::playbook;
}

std::vector<Override> Policy::overrides() const {
  std::vector<Override> changed;
  for (const auto& [key, each] : settings_) {
    if (each.value != each.built_in) changed.push_back({key, each.spelled(each.value), each.spelled(each.built_in)});
  }
  return changed;
}

std::string Policy::to_toml() const {
  std::vector<std::string> lines = policy_lines();
  for (const auto& [key, each] : settings_) {
    if (each.value == each.built_in) continue;
    lines.at(each.line) = fmt::format("{} = {} # overridden; built in: {}", key.substr(key.find('.') + 1),
                                      each.spelled(each.value), each.spelled(each.built_in));
  }
  std::string text;
  for (const std::string& line : lines) text += line + "\n";
  return text;
}

std::string Policy::Setting::spelled(double number) const {
  return is_switch ? fmt::format("{}", number != 0) : fmt::format("{}", number);
}

const Policy::Setting& Policy::setting(const std::string& key) const {
  const auto found = settings_.find(key);
  if (found == settings_.end()) throw std::logic_error("the built-in policy has no " + key);
  return found->second;
}

std::string Policy::suggestion(const std::string& typed) const {
  if (typed == "training" || typed == "probes") return " Is this a file for --baseline?";
  std::vector<std::string> keys;
  keys.reserve(settings_.size());
  for (const auto& [key, each] : settings_) keys.push_back(key);
  if (std::string nearest = did_you_mean(typed, keys); !nearest.empty()) return nearest;
  // The right name in the wrong section, or in none; else the first key of the right section.
  const std::size_t dot = typed.find('.');
  for (const std::string& key : keys) {
    if (key.ends_with("." + typed.substr(dot + 1))) return did_you_mean(key, {key});
  }
  return did_you_mean(typed.substr(0, dot), keys);
}

}  // namespace gpuaccept::acceptance
