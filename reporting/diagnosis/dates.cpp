#include "reporting/diagnosis/dates.hpp"

#include <chrono>

#include "reporting/diagnosis/text.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::int64_t day_seconds = 86'400;
constexpr std::size_t latest_date_byte = 128;  // after a host's name, a pod's, or both

int number_at(std::string_view text, std::size_t at, std::size_t size) {
  return leading_integer(trim(text.substr(at, size))).value_or(0);
}

std::optional<std::int64_t> midnight_of(int year, int month, int day) {
  const std::chrono::year_month_day date = std::chrono::year(year) / month / day;
  if (!date.ok()) return std::nullopt;
  return std::chrono::sys_days(date).time_since_epoch().count() * day_seconds;
}

/// "08:14:10" or "08:14"
std::optional<std::int64_t> seconds_of_day(std::string_view clock) {
  const int hours = number_at(clock, 0, 2);
  const int minutes = number_at(clock, 3, 2);
  const int seconds = starts_like(clock, "99:99:99") ? number_at(clock, 6, 2) : 0;
  if (hours > 23 || minutes > 59 || seconds > 60) return std::nullopt;
  return 3600 * hours + 60 * minutes + seconds;
}

/// "2026-03-10T08:14:10.123+01:00", and nvidia-smi's "2026/03/10 08:14:10". Leaves what follows in `text`.
std::optional<std::int64_t> take_numeric_date(std::string_view& text, std::int64_t utc_offset) {
  if (!starts_like(text, "9999-99-99") && !starts_like(text, "9999/99/99")) return std::nullopt;
  const auto midnight = midnight_of(number_at(text, 0, 4), number_at(text, 5, 2), number_at(text, 8, 2));
  text.remove_prefix(10);
  if (!starts_like(text, "T99:99") && !starts_like(text, " 99:99")) return midnight;
  const auto clock = seconds_of_day(text.substr(1));
  if (!midnight || !clock) return std::nullopt;
  text.remove_prefix(starts_like(text.substr(1), "99:99:99") ? 9 : 6);
  if (starts_like(text, ".9") || starts_like(text, ",9"))
    text.remove_prefix(1 + leading(text.substr(1), is_digit).size());
  if (skip(text, "Z")) return *midnight + *clock + utc_offset;
  const bool has_sign = text.starts_with('+') || text.starts_with('-');
  const bool has_colon = has_sign && starts_like(text.substr(1), "99:99");
  if (!has_colon && !(has_sign && starts_like(text.substr(1), "9999"))) return *midnight + *clock;
  const int zone = 3600 * number_at(text, 1, 2) + 60 * number_at(text, has_colon ? 4 : 3, 2);
  const std::int64_t utc = *midnight + *clock + (text.front() == '-' ? zone : -zone);
  text.remove_prefix(has_colon ? 6 : 5);
  return utc + utc_offset;
}

/// dmesg's "Mar 10 08:14:10 2026", Fabric Manager's "Mar 10 2026 08:14:10", and syslog's "Mar 10 08:14:10".
std::optional<std::int64_t> named_date(std::string_view text, std::int64_t now) {
  const bool year_first = starts_like(text, "aaa 89 9999 99:99:99");
  if (!year_first && !starts_like(text, "aaa 89 99:99:99")) return std::nullopt;
  const std::size_t place =
      std::string_view("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec ").find(text.substr(0, 4));
  const auto clock = seconds_of_day(text.substr(year_first ? 12 : 7));
  if (place == npos || !clock) return std::nullopt;
  const auto in_year = [&](int year) {
    const auto midnight = midnight_of(year, static_cast<int>(place / 4) + 1, number_at(text, 4, 2));
    return midnight ? std::optional(*midnight + *clock) : std::nullopt;
  };
  if (year_first) return in_year(number_at(text, 7, 4));
  if (starts_like(text.substr(15), " 9999]") || starts_like(text.substr(15), " 9999["))
    return in_year(number_at(text, 16, 4));
  // Without a year, it is the last such day. A host's clock may be in a zone that is a day ahead.
  const std::chrono::year_month_day tomorrow{std::chrono::sys_days(std::chrono::days(now / day_seconds + 1))};
  const auto this_year = in_year(int{tomorrow.year()});
  return this_year && *this_year <= now + day_seconds ? this_year : in_year(int{tomorrow.year()} - 1);
}

}  // namespace

std::optional<std::int64_t> time_of_line(std::string_view text, const Since& since) {
  for (std::size_t at = 0; at < std::min(text.size(), latest_date_byte); ++at) {
    if (at > 0 && text[at - 1] != ' ' && text[at - 1] != '[') continue;
    std::string_view rest = text.substr(at);
    // A date with no time of day is no stamp.
    if (rest.size() > 13 && rest[13] == ':') {
      if (const auto time = take_numeric_date(rest, since.utc_offset)) return time;
    }
    if (const auto time = named_date(rest, since.now)) return time;
    if (starts_like(rest, "9999999999.999999]"))
      return static_cast<std::int64_t>(to_number(rest.substr(0, 10)).value_or(0)) + since.utc_offset;
  }
  return std::nullopt;
}

}  // namespace gpuaccept::logs

std::optional<std::int64_t> gpuaccept::parse_local_time(std::string_view text, std::int64_t utc_offset) {
  text = logs::trim(text);
  const std::optional<std::int64_t> time = logs::take_numeric_date(text, utc_offset);
  return text.empty() ? time : std::nullopt;
}
