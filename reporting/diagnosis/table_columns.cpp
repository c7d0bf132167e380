#include "reporting/diagnosis/table_columns.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include <fmt/format.h>

#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/diagnosis/text.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::logs {
namespace {

struct KnownColumn {
  std::string_view key;  ///< the title's letters and digits, in lower case
  Role role;
  std::uint64_t reason_bit = 0;
  bool lifetime = false;
};

constexpr KnownColumn query_columns[] = {
    {"host", Role::host},
    {"hostname", Role::host},
    {"node", Role::host},
    {"index", Role::index},
    {"uuid", Role::identity},
    {"gpuuuid", Role::identity},
    {"pcibusid", Role::identity},
    {"gpubusid", Role::identity},
    {"serial", Role::identity},
    {"gpuserial", Role::identity},
    {"name", Role::name},
    {"gpuname", Role::name},
    {"temperaturegpu", Role::temperature},
    {"powerdraw", Role::power},
    {"powerdrawaverage", Role::power},
    {"powerdrawinstant", Role::power},
    {"utilizationgpu", Role::utilization},
    {"memoryused", Role::memory_used},
    {"reasonsactive", Role::reasons},
    {"reasonshwslowdown", Role::reason, slowdown::hardware},
    {"reasonsswthermalslowdown", Role::reason, slowdown::software_thermal},
    {"reasonshwthermalslowdown", Role::reason, slowdown::hardware_thermal},
    {"reasonshwpowerbrakeslowdown", Role::reason, slowdown::power_brake},
};

constexpr KnownColumn monitor_columns[] = {
    {"entity", Role::index},
    {"gpu", Role::index},
    {"dvnam", Role::name},
    {"tmptr", Role::temperature},
    {"gtemp", Role::temperature},
    {"temp", Role::temperature},
    {"power", Role::power},
    {"pwr", Role::power},
    {"gputl", Role::utilization},
    {"sm", Role::utilization},
    {"fbusd", Role::memory_used},
    {"fb", Role::memory_used},
    {"dvcctr", Role::reasons},
    {"esvtl", Role::corrected_ecc},
    {"edvtl", Role::uncorrected_ecc},
    {"esatl", Role::corrected_ecc, 0, true},
    {"edatl", Role::uncorrected_ecc, 0, true},
    {"sbecc", Role::corrected_ecc, 0, true},
    {"dbecc", Role::uncorrected_ecc, 0, true},
    {"rpctr", Role::pcie_replays, 0, true},
    {"pci", Role::pcie_replays, 0, true},
    {"xider", Role::xid},
};

std::string key_of(std::string_view text) {
  std::string key;
  for (const char c : text.substr(0, 80)) {
    if (is_letter(c) || is_digit(c)) key += static_cast<char>(c | 0x20);
  }
  return key;
}

Column look_up(std::string_view title, std::string_view key, std::span<const KnownColumn> known) {
  const auto found = std::ranges::find(known, key, &KnownColumn::key);
  if (found == known.end()) return {};
  return {printable(title, 80), found->role, found->reason_bit, found->lifetime};
}

/// "[N/A]", "[Not Supported]", "[Unknown Error]" and the like; dmon's "-"; the summary table's "ERR!".
bool is_missing(std::string_view cell) {
  if (!cell.empty() && is_digit(cell.front())) return false;
  if (cell.empty() || cell == "-" || cell.front() == '[') return true;
  const std::string key = key_of(cell);
  return key == "na" || key == "notsupported" || key == "err" || key == "off" || key == "null" || key == "none";
}

/// The digits of a cell that a spreadsheet gave a decimal comma or separators of thousands.
std::string plain_digits(std::string_view digits, bool whole_number) {
  const std::size_t last = digits.find_last_of(",.");
  const bool groups_thousands = whole_number && last != npos && digits.size() - last == 4;
  std::string plain;
  for (std::size_t at = 0; at < digits.size(); ++at) {
    if (at == last && !groups_thousands) plain += '.';
    if (is_digit(digits[at])) plain += digits[at];
  }
  return plain;
}

bool is_known_unit(std::string_view unit) {
  if (unit.size() <= 1) return unit.empty() || unit[0] == '%' || unit[0] == 'C' || unit[0] == 'W' || unit[0] == 'w';
  return unit == "MiB" || unit == "MIB" || unit == "mib" || unit == "\u00b0C";
}

/// NaN for a cell that holds no number.
double number_with_unit(std::string_view cell, Role role) {
  if (std::uint64_t mask = 0; role == Role::reasons && (skip(cell, "0x") || skip(cell, "0X"))) {
    while (cell.size() > 1 && cell.front() == '0') cell.remove_prefix(1);  // nvidia-smi pads it to 16 digits
    const auto parsed = std::from_chars(cell.data(), cell.data() + cell.size(), mask, 16);
    return parsed.ec == std::errc() ? static_cast<double>(mask & 0xffffffffU) : NAN;
  }
  // Most cells are a whole number, alone or with its unit.
  const std::string_view whole = leading(cell, is_digit);
  if (!whole.empty() && whole.size() <= 9 && is_known_unit(trim(cell.substr(whole.size())))) {
    return leading_integer(whole).value_or(0);
  }
  skip(cell, "+");
  const std::string_view digits =
      trim(leading(cell, [](char c) { return is_digit(c) || c == '.' || c == ',' || c == ' ' || c == '\''; }));
  const std::string_view unit = trim(cell.substr(digits.size()));
  if (!is_known_unit(unit)) return to_number(cell).value_or(NAN);
  const bool whole_number = role != Role::power && role != Role::temperature && role != Role::utilization;
  const std::optional<double> value = to_number(digits);
  if (value && !(whole_number && contains(digits, "."))) return *value;
  return to_number(plain_digits(digits, whole_number)).value_or(NAN);
}

}  // namespace

Column query_column(std::string_view title) {
  const std::string full_key = key_of(before(before(title, "["), "("));
  std::string_view key = full_key;
  if (skip(key, "eccerrors")) {
    const Role role = key.starts_with("un") ? Role::uncorrected_ecc : Role::corrected_ecc;
    return {printable(title, 80), role, 0, contains(key, "aggregate")};
  }
  if (!skip(key, "clocksevent")) skip(key, "clocksthrottle");
  return look_up(title, key, query_columns);
}

Column monitor_column(std::string_view title) {
  // nvidia-smi's "tviol" is a flag; DCGM's "TVIOL" is a running total.
  if (title == "tviol") return {"tviol", Role::reason, slowdown::software_thermal};
  return look_up(title, key_of(title), monitor_columns);
}

bool says_gpu_is_lost(std::string_view cell) {
  if (cell.empty() || is_digit(cell.front())) return false;
  return cell == "[GPU requires reset]" || cell == "[GPU is lost]" || cell == "ERR!";
}

std::optional<double> read_cell(std::string_view cell, const Column& column) {
  if (is_missing(cell)) return std::nullopt;
  if (column.role == Role::reason && !is_digit(cell.front())) {
    const std::string key = key_of(cell);
    if (key == "active" || key == "notactive") return key == "active" ? 1 : 0;
  }
  const double value = number_with_unit(cell, column.role);
  const double most = column.role == Role::utilization ? 100 : column.role == Role::xid ? 1e6 : 1e15;
  if (std::isnan(value) || value < 0 || value > most) {
    throw InputError(fmt::format("'{}' is not a possible value of {}", printable(cell, 40), column.title));
  }
  return value;
}

}  // namespace gpuaccept::logs
