#include "reporting/criteria/waivers.hpp"

#include <chrono>
#include <map>
#include <sstream>

#include <fmt/format.h>

#include "reporting/criteria/order.hpp"
#include "reporting/criteria/toml_document.hpp"
#include "reporting/criteria/waiver_tables.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

constexpr const char* how_to_begin = "begin each waiver with the line [[waiver]]";

const std::map<std::string, std::string Waiver::*>& waiver_keys() {
  static const std::map<std::string, std::string Waiver::*> keys{
      {"check", &Waiver::check},   {"fault", &Waiver::fault},   {"host", &Waiver::host},
      {"serial", &Waiver::serial}, {"reason", &Waiver::reason}, {"expires", &Waiver::expires}};
  return keys;
}

std::string text_in(const toml::node& node, const std::string& key) {
  if (const auto date = node.value_exact<toml::date>())
    return fmt::format("{:04}-{:02}-{:02}", date->year, date->month, date->day);
  std::string text =
      node.is_integer() ? std::to_string(node.value_or(std::int64_t{0})) : trimmed(node.value_or(std::string()));
  if (text.empty())
    refuse_at(node,
              key == "expires" ? "expires must be a date such as 2027-02-01" : key + " must be some text, in quotes");
  return text;
}

bool is_date(const std::string& text) {
  std::istringstream words(text);
  int year = 0;
  unsigned month = 0;
  unsigned day = 0;
  char dash = 0;
  words >> year >> dash >> month >> dash >> day;
  return text == fmt::format("{:04}-{:02}-{:02}", year, month, day) && text.size() == 10 &&
         (std::chrono::year(year) / std::chrono::month(month) / std::chrono::day(day)).ok();
}

Waiver waiver_in(const toml::table& table, const std::vector<std::string>& check_ids) {
  Waiver waiver;
  for (const auto& [typed, node] : table) {
    const auto key = waiver_keys().find(plain_name(typed.str()));
    if (key == waiver_keys().end()) {
      refuse_at(node,
                fmt::format("unknown key '{:.40}'.{} A waiver has {}", typed.str(),
                            did_you_mean(typed.str(), keys_of(waiver_keys())), joined(keys_of(waiver_keys()), ", ")));
    }
    if (!(waiver.*key->second).empty()) refuse_at(node, key->first + " is given twice");
    waiver.*key->second = text_in(node, key->first);
  }
  if (waiver.check.empty() || waiver.reason.empty()) refuse_at(table, "a waiver needs a check and a reason");
  if (waiver.host.empty() == waiver.serial.empty()) refuse_at(table, "a waiver needs a host or a serial, and not both");
  if (waiver.host.find_first_of("[],* ") != std::string::npos)
    refuse_at(table, "a waiver is for one host; write one for each");
  if (!waiver.expires.empty() && !is_date(waiver.expires))
    refuse_at(table, "expires must be a date such as 2027-02-01");
  const auto id = std::ranges::find(check_ids, plain_name(waiver.check), plain_name);
  if (id == check_ids.end() && !check_ids.empty())
    refuse_at(table, fmt::format("there is no check '{:.40}'.{}", waiver.check, did_you_mean(waiver.check, check_ids)));
  if (id != check_ids.end()) waiver.check = *id;
  waiver.fault = lower_case(waiver.fault);
  waiver.host = node_name(waiver.host);
  return waiver;
}

}  // namespace

std::string to_toml(const Waivers& waivers) {
  std::string text;
  for (const Waiver& waiver : waivers) {
    text += "[[waiver]]\n";
    for (const auto& [key, member] : waiver_keys()) {
      if (!(waiver.*member).empty()) text += fmt::format("{} = {}\n", key, toml_string(waiver.*member));
    }
  }
  return text;
}

Waivers waivers_in(const toml::node& node, const std::vector<std::string>& check_ids) {
  if (node.is_table()) return {waiver_in(*node.as_table(), check_ids)};
  if (!node.is_array_of_tables()) refuse_at(node, how_to_begin);
  return transformed(*node.as_array(), [&](const toml::node& each) { return waiver_in(*each.as_table(), check_ids); });
}

Waivers read_waivers(std::string_view toml_bytes, const std::string& file, const std::vector<std::string>& check_ids) {
  Waivers waivers;
  for (const auto& [key, node] : parse_toml(toml_bytes, file)) {
    if (plain_name(key.str()) != "waiver" && plain_name(key.str()) != "waivers") refuse_at(node, how_to_begin);
    append(waivers, waivers_in(node, check_ids));
  }
  return waivers;
}

}  // namespace gpuaccept::acceptance
