#include "reporting/criteria/policy.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "reporting/criteria/toml_document.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

using LimitsByKey = std::map<std::string, const Limit*>;

double checked_value(const Limit& limit, const toml::node& node) {
  const auto require = [&](bool holds, std::string_view what) {
    if (!holds) refuse_at(node, fmt::format("{} must be {}", limit.key, what));
  };
  require(limit.unit == Unit::on_off || !node.is_string(), "a plain number, without quotes or a unit");
  const double number = node.is_number() ? node.value_or<double>(NAN) : NAN;
  const bool upper_limit =
      limit.effect && (limit.effect->when == Crossed::above || limit.effect->when == Crossed::at_or_above);
  if (upper_limit && number == INFINITY) return number;
  switch (limit.unit) {
    case Unit::on_off:
      require(node.is_boolean(), "true or false");
      return node.value_or(false) ? 1 : 0;
    case Unit::count:
    case Unit::mib:
      require(number >= 1 && number <= 1e6 && number == std::floor(number), "a whole number from 1 to 1000000");
      break;
    case Unit::celsius:
    case Unit::gbps:
    case Unit::rate:
      require(number >= 0 && number <= 1e6, "a number from 0 to 1000000");
      break;
    case Unit::fraction:
      // Taken at its word, "fail_above = 10" would let everything pass.
      require(number >= 0 && number <= 2, "a fraction from 0 to 2: write 10% as 0.10");
  }
  return number;
}

std::string suggestion(const std::string& typed, const LimitsByKey& limits) {
  if (typed == "training" || typed == "probes" || typed == "collectives") return " Is this a file for --baseline?";
  if (typed == "hosts" || typed == "gpu" || typed == "gpus_per_host") return " Is this a file for --order?";
  const std::vector<std::string> keys = keys_of(limits);
  if (std::string nearest = did_you_mean(typed, keys); !nearest.empty()) return nearest;
  // The right name in the wrong section, or in none; else the first key of the right section.
  const std::size_t dot = typed.find('.');
  for (const std::string& key : keys) {
    if (key.ends_with("." + typed.substr(dot + 1))) return did_you_mean(key, {key});
  }
  return did_you_mean(typed.substr(0, dot), keys);
}

std::string spelled(const Limit& limit, double value) {
  return limit.unit == Unit::on_off ? fmt::to_string(value != 0) : fmt::to_string(value);
}

/// Fractions read as percentages do: 0.80, and not 0.8.
std::string spelled_built_in(const Limit& limit) {
  const std::string text = spelled(limit, limit.built_in);
  const std::string padded = fmt::format("{:.2f}", limit.built_in);
  return limit.unit == Unit::fraction && padded.size() > text.size() ? padded : text;
}

std::string comment_line(std::string_view comment) { return comment.empty() ? "" : fmt::format("# {}\n", comment); }

}  // namespace

Policy::Policy(std::string_view toml_bytes, const std::string& file, const std::vector<PolicySection>& sections) {
  LimitsByKey limits;
  for (const PolicySection& section : sections) {
    for (const Limit& limit : section.limits) limits[std::string(limit.key)] = &limit;
  }
  const auto set = [&](const std::string& key, const toml::node& node) {
    if (!limits.contains(key)) {
      refuse_at(node, fmt::format("unknown key '{:.80}'.{} 'gpuaccept policy' lists every key", key,
                                  suggestion(key, limits)));
    }
    const Limit& limit = *limits.at(key);
    if (const double value = checked_value(limit, node); value != limit.built_in) changed_[limit.key] = {&limit, value};
  };
  for (const auto& [name, node] : parse_toml(toml_bytes, file)) {
    const toml::table* table = node.as_table();
    // An empty section sets nothing, but a mistyped one should be noticed.
    if (table == nullptr || (table->empty() && std::ranges::count(sections, name.str(), &PolicySection::name) == 0)) {
      set(std::string(name.str()), node);
    } else {
      for (const auto& [key, value] : *table) set(fmt::format("{}.{}", name.str(), key.str()), value);
    }
  }
}

double Policy::value(const Limit& limit) const {
  const auto change = changed_.find(limit.key);
  return change == changed_.end() ? limit.built_in : change->second.second;
}

std::vector<Override> Policy::overrides() const {
  std::vector<Override> all;
  for (const auto& [key, change] : changed_) {
    const auto& [limit, value] = change;
    all.push_back({std::string(key), spelled(*limit, value), spelled(*limit, limit->built_in)});
  }
  return all;
}

std::string Policy::to_toml(const std::vector<PolicySection>& sections) const {
  std::string text =
      "# The limits that gpuaccept judges by. Those marked \"ours\" are this project's; the rest are the playbook's.\n"
      "# A file for --policy needs only the values that it changes. Ratios are fractions, and inf turns an upper limit "
      "off.\n";
  for (const PolicySection& section : sections) {
    text += fmt::format("\n{}[{}]\n", comment_line(section.comment), section.name);
    for (const Limit& limit : section.limits) {
      text += fmt::format("{}{} = ", comment_line(limit.comment), limit.key.substr(section.name.size() + 1));
      text += changed_.contains(limit.key)
                  ? fmt::format("{} # overridden; built in: {}\n", spelled(limit, value(limit)),
                                spelled(limit, limit.built_in))
                  : spelled_built_in(limit) + (limit.source == Source::ours ? " # ours\n" : "\n");
    }
  }
  return text;
}

}  // namespace gpuaccept::acceptance
