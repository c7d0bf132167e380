// The cells of nvidia-smi's and dcgmi's tables.
#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "reporting/diagnosis/health/table_columns.hpp"
#include "reporting/diagnosis/text.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::logs {
namespace {

/// `words` has a space on each side of each word.
bool is_among(std::string_view key, std::string_view words) {
  for (std::size_t at = words.find(key, 1); at != npos && !key.empty(); at = words.find(key, at + 1)) {
    if (words[at - 1] == ' ' && words[at + key.size()] == ' ') return true;
  }
  return false;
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
  return unit == "MiB" || unit == "MIB" || unit == "mib" || unit == "us" || unit == "\u00b0C";
}

/// NaN for a cell that holds no number. Inlined, it would slow the plain cells that do without it.
[[gnu::noinline]] double number_with_unit(std::string_view cell, Role role) {
  if (std::uint64_t mask = 0; role == Role::reasons && cell.size() > 2 && (skip(cell, "0x") || skip(cell, "0X"))) {
    skip(cell, "00000000");  // nvidia-smi pads it to 16 digits
    const auto parsed = std::from_chars(cell.data(), cell.data() + cell.size(), mask, 16);
    return parsed.ec == std::errc() || cell.empty() ? static_cast<double>(mask & 0xffffffffU) : NAN;
  }
  if (cell.ends_with('x') && (role == Role::pcie_width || role == Role::pcie_full_width)) cell.remove_suffix(1);

  if (const std::string_view decimal = leading(cell, [](char c) { return is_digit(c) || c == '.'; });
      role == Role::power && is_known_unit(trim(cell.substr(decimal.size())))) {
    if (const std::optional<double> value = to_number(decimal)) return *value;
  }
  skip(cell, "+");
  const std::string_view digits =
      trim(leading(cell, [](char c) { return is_digit(c) || c == '.' || c == ',' || c == ' ' || c == '\''; }));
  const std::string_view unit = trim(cell.substr(digits.size()));
  if (!is_known_unit(unit)) return to_number(cell).value_or(NAN);
  const bool whole_number =
      role != Role::power && role != Role::temperature && role != Role::memory_temperature && role != Role::utilization;
  const std::optional<double> value = to_number(digits);
  if (value && !(whole_number && contains(digits, "."))) return *value;
  return to_number(plain_digits(digits, whole_number)).value_or(NAN);
}

/// Whether a further digit would give another value that this column can have.
bool could_have_more_digits(std::string_view digits, const Column& column, std::string_view above) {
  const std::optional<int> value = leading_integer(digits);
  switch (column.role) {
    case Role::temperature:
    case Role::memory_temperature:
      return value <= 12;  // a GPU has shut down before 130 C
    case Role::utilization:
      return value > 0 && value <= 10;
    case Role::pcie_width:
    case Role::pcie_full_width:
      return value == 1;
    case Role::pcie_generation:
    case Role::pcie_full_generation:
    case Role::flag:
      return false;
    case Role::power:
    case Role::memory_used:
      return digits.size() < above.size();
    case Role::reasons:
      return digits != above;
    case Role::uncorrected_ecc:
      return column.lifetime && value != 0;  // any other count above 0 fails alike
    default:
      return value != 0;
  }
}

}  // namespace

bool says_gpu_is_lost(std::string_view cell) {
  if (cell.size() < 4 || is_digit(cell.front())) return false;
  skip(cell, "[");
  return begins(cell, "GPU requires reset") || begins(cell, "GPU is lost") || cell == "ERR!";
}

/// "[N/A]", "[Not Supported]" and the like; `nvidia-smi -q` has no brackets, and dmon has "-".
bool is_missing(std::string_view cell) {
  if (!cell.empty() && is_digit(cell.front())) return false;
  if (cell.empty() || cell == "-" || cell.front() == '[' || cell == "N/A") return true;
  if (cell == "No" || cell == "Not Active") return false;  // the commonest words
  return says_gpu_is_lost(cell) ||
         is_among(key_of(cell),
                  " na notsupported null unknownerror insufficientpermissions systemisnotinreadystate deprecated "
                  "requestedfunctionalityhasbeendeprecated ");
}

bool is_healthy(std::string_view cell, const Column& column) {
  const std::string key = key_of(cell);
  if (column.role == Role::flag) return is_among(key, column.healthy);
  return to_number(first_word(cell)) == 0 || is_among(key, " no none false notactive healthy success ok ");
}

bool may_be_cut(std::string_view cell, const Column& column, std::string_view above) {
  constexpr std::size_t whole_mask_bytes = 18;
  if (column.role == Role::other) return false;
  if (cell.empty()) return true;
  if (column.role == Role::host) return cell != above;
  if (!column.measures() && column.role != Role::unknown_health) return cell.size() < above.size();
  if (cell.front() == '[') return !cell.ends_with(']');
  if (column.role == Role::reasons && begins(cell, "0x")) return cell.size() < whole_mask_bytes;
  if (is_digit(cell.front())) {
    const bool has_unit = cell.find_first_not_of("0123456789.,") != npos;
    if (has_unit) return cell.ends_with('M') || cell.ends_with("Mi") || cell.ends_with('u');
    return could_have_more_digits(cell, column, above);
  }
  // The start of a healthy word, such as "N" or "Enab", would be taken for a fault.
  const std::string start = " " + key_of(cell);
  const std::string_view words = column.role == Role::flag ? column.healthy : " active notactive ";
  const bool is_whole_word = is_missing(cell) || contains(words, start + " ");
  return !is_whole_word && (contains(words, start) || start == " n");
}

double read_cell(std::string_view cell, const Column& column) {
  if (cell.empty() || !is_digit(cell.front())) {
    if (column.role == Role::reason && cell == "Not Active") return 0;
    if (is_missing(cell)) return NAN;
    const std::string key = key_of(cell);
    if (key == "err" || key == "off" || key == "none") return NAN;
    if (column.role == Role::reason && (key == "active" || key == "notactive")) return key == "active" ? 1 : 0;
  }
  // Most cells are a whole number, alone or with its unit.
  const std::string_view whole = leading(cell, is_digit);
  const bool is_plain = !whole.empty() && whole.size() <= 9 && is_known_unit(trim(cell.substr(whole.size())));
  const double value = is_plain ? leading_integer(whole).value_or(0) : number_with_unit(cell, column.role);
  const double most = column.role == Role::utilization ? 100 : column.role == Role::xid ? 1e6 : 1e15;
  if (std::isnan(value) || value < 0 || value > most) {
    throw InputError(fmt::format("'{}' is not a possible value of {}", printable(cell, 40), column.title));
  }
  return value;
}

}  // namespace gpuaccept::logs
