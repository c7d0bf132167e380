#include "bench/plans/plan.hpp"

#include <set>

#include <fmt/format.h>

#include "reporting/criteria/toml_document.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::plans {
namespace {

using acceptance::refuse_at;

/// "Batch_Size" is "batch-size".
std::string flag_name(std::string_view key) { return joined(words_of(key), "-"); }

bool as_switch(const toml::node& value, std::string_view key) {
  if (!value.is_boolean()) refuse_at(value, fmt::format("{} takes true or false", key));
  return value.value_or(false);
}

int as_count(const toml::node& value, std::string_view key, std::string_view or_else = "") {
  const std::int64_t count = value.value_exact<std::int64_t>().value_or(0);
  if (count < 1 || count > 1'000'000) refuse_at(value, fmt::format("{} takes a whole number from 1{}", key, or_else));
  return static_cast<int>(count);
}

std::string as_word(const toml::node& value, std::string_view key) {
  if (const auto text = value.value_exact<std::string>(); text && !text->empty()) return *text;
  if (const auto whole = value.value_exact<std::int64_t>()) return std::to_string(*whole);
  if (const auto number = value.value_exact<double>()) return fmt::format("{}", *number);
  const toml::array* list = value.as_array();
  if (list == nullptr || !list->is_homogeneous<std::string>())
    refuse_at(value, fmt::format("{} takes a number or a text", key));
  return joined(transformed(*list, [](const toml::node& each) { return each.value_or(std::string()); }), ",");
}

void add_setting(Settings& settings, std::string_view key, const toml::node& value, const KnownFlags& flags,
                 std::vector<std::string> other_keys) {
  std::string name = flag_name(key);
  const bool for_cpus = name.starts_with("cpu-");
  if (for_cpus) name.erase(0, 4);
  const auto flag = flags.find(name);
  if (flag == flags.end()) {
    for (const auto& known : flags) other_keys.push_back(joined(words_of(known.first), "_"));
    refuse_at(value, fmt::format("unknown key '{:.40}'.{}", key, did_you_mean(key, other_keys)));
  }
  std::vector<std::string>& words = for_cpus ? settings.cpu_words : settings.words;
  if (flag->second) {
    words.push_back(fmt::format("--{}={}", name, as_word(value, key)));
  } else if (as_switch(value, key)) {
    words.push_back("--" + name);
  } else if (name == "checked") {
    words.emplace_back("--unchecked");  // since a soak is checked unless it says otherwise
  }
}

std::string origin_of(const toml::node& node, const std::string& file) {
  return fmt::format("{}, line {}", file, node.source().begin.line);
}

Row row_of(const toml::table& table, const std::string& file, const KnownFlags& flags) {
  Row row{.training = {.origin = origin_of(table, file)}};
  std::set<std::string> given;
  for (const auto& [key, value] : table) {
    const std::string name = flag_name(key.str());
    if (!given.insert(name).second) refuse_at(value, fmt::format("{:.40} is given twice", key.str()));
    if (name == "nodes") {
      if (plain_name(value.value_or(std::string())) != "all") row.span.nodes = as_count(value, name, ", or \"all\"");
    } else if (name == "gpus-per-node") {
      row.span.gpus_per_node = as_count(value, key.str());
    } else if (name == "double-up") {
      row.span.double_up = as_switch(value, key.str());
    } else if (name == "soak") {
      row.soak = as_switch(value, name);
    } else if (name == "burn-share") {
      row.burn_share = value.value<double>().value_or(-1);
      if (!(row.burn_share >= 0 && row.burn_share <= 0.9)) refuse_at(value, "burn_share takes a number from 0 to 0.9");
    } else {
      add_setting(row.training, key.str(), value, flags, {"nodes", "gpus_per_node", "double_up", "soak", "burn_share"});
    }
  }
  if (row.span.gpus_per_node > 0 && (row.span.nodes != 1 || row.span.double_up)) {
    refuse_at(table, "gpus_per_node is for a part of one node: give nodes = 1, and no double_up");
  }
  if (row.soak && row.span.nodes > 0) refuse_at(table, "a soak takes the whole allocation: give nodes = \"all\"");
  if (row.burn_share > 0 && !row.soak) refuse_at(table, "burn_share is for a soak: give soak = true");
  return row;
}

}  // namespace

Plan parse_plan(const std::string& toml, const std::string& file, const KnownFlags& training,
                const KnownFlags& fabric) {
  constexpr std::size_t most_rows = 200;
  Plan plan{.fabric = {.origin = file}};
  for (const auto& [key, value] : acceptance::parse_toml(toml, file)) {
    if (plain_name(key.str()) == "fabric" && value.is_table()) {
      plan.fabric.origin = origin_of(value, file);
      for (const auto& [name, setting] : *value.as_table()) add_setting(plan.fabric, name.str(), setting, fabric, {});
    } else if (plain_name(key.str()) == "burn" && value.is_table()) {
      plan.burn.origin = origin_of(value, file);
      for (const auto& [name, setting] : *value.as_table())
        add_setting(plan.burn, name.str(), setting, {{"duration", true}}, {});
      if (!plan.burn.cpu_words.empty()) refuse_at(value, "on CPUs the burn is a single pass, unless --burn is given");
    } else if (plain_name(key.str()) == "test" && value.is_array_of_tables()) {
      if (value.as_array()->size() > most_rows) refuse_at(value, fmt::format("a plan has at most {} tests", most_rows));
      for (const toml::node& row : *value.as_array()) plan.rows.push_back(row_of(*row.as_table(), file, training));
    } else {
      refuse_at(value,
                fmt::format(
                    "a plan has [[test]] tables, one [fabric] table and one [burn] table, and '{:.40}' is none of them",
                    key.str()));
    }
  }
  if (plan.rows.empty()) throw InputError(file + " has no [[test]]; 'gpuaccept accept --show-plan' prints an example");
  return plan;
}

}  // namespace gpuaccept::plans
