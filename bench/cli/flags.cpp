#include "bench/cli/flags.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <sstream>

#include <boost/program_options.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::cli {
namespace {

namespace po = boost::program_options;

po::options_description to_options(const Flags& flags) {
  constexpr unsigned line_width = 110;
  po::options_description options(line_width);
  for (const Flag& flag : flags) {
    const std::string names = flag.letter == 0 ? flag.name : flag.name + ',' + flag.letter;
    if (flag.value_name.empty()) {
      options.add_options()(names.c_str(), flag.help.c_str());
    } else {
      options.add_options()(names.c_str(), po::value<std::string>()->value_name(flag.value_name), flag.help.c_str());
    }
  }
  return options;
}

std::vector<po::option> split_words(const std::vector<std::string>& words, const Flags& flags) {
  // No abbreviations: a script that used one would break when a later release added a flag.
  constexpr int style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
  try {
    const po::options_description options = to_options(flags);
    return po::command_line_parser(words).options(options).style(style).run().options;
  } catch (const po::unknown_option& error) {
    auto known = transformed(flags + Flags{{"help"}, {"version"}}, [](const Flag& flag) { return "--" + flag.name; });
    const std::string typed = error.get_option_name().substr(0, error.get_option_name().find('='));
    throw InputError(fmt::format("unknown flag '{}'.{}", typed, did_you_mean(typed, known)));
  } catch (const po::error& error) {
    throw InputError(error.what());
  }
}

template <typename Number>
std::optional<Number> whole_text_as(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

std::int64_t integer_in(const std::string& text, const std::string& flag, std::int64_t least, std::int64_t most) {
  const auto number = whole_text_as<std::int64_t>(text);
  if (number && *number >= least && *number <= most) return *number;
  throw InputError(fmt::format("--{} takes a whole number from {} to {}, not '{}'", flag, least, most, text));
}

}  // namespace

Flags operator+(Flags flags, const Flags& more) {
  append(flags, more);
  return flags;
}

Flags only(Flags flags, const std::vector<std::string_view>& names) {
  std::erase_if(flags, [&](const Flag& flag) { return std::ranges::count(names, flag.name) == 0; });
  return flags;
}

Flags all_but(Flags flags, const std::vector<std::string_view>& names) {
  std::erase_if(flags, [&](const Flag& flag) { return std::ranges::count(names, flag.name) > 0; });
  return flags;
}

Arguments::Arguments(const std::vector<std::string>& words, const Flags& flags) {
  for (const po::option& option : split_words(words, flags)) {
    const std::string value = option.value.empty() ? "" : option.value.front();
    if (option.position_key >= 0) {
      operands_.push_back(value);
      continue;
    }
    const Flag& flag = *std::ranges::find(flags, option.string_key, &Flag::name);
    // Boost would take the next flag as this one's value, and `--output --overwrite` would name a file.
    if (!flag.value_name.empty() && (value.empty() || value.starts_with("--"))) {
      throw InputError(fmt::format("--{} needs a value: --{} {}", flag.name, flag.name, flag.value_name));
    }
    if (has(flag.name) && !flag.repeatable) throw InputError(fmt::format("--{} is given twice", flag.name));
    values_[flag.name].push_back(value);
  }
}

Arguments Arguments::over(const Arguments& defaults) const {
  Arguments merged = *this;
  merged.values_.insert(defaults.values_.begin(), defaults.values_.end());
  return merged;
}

Arguments Arguments::without(const std::vector<std::string>& names) const {
  Arguments rest = *this;
  for (const std::string& name : names) rest.values_.erase(name);
  return rest;
}

std::optional<std::string> Arguments::text(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  return values_.at(name).front();
}

std::vector<std::string> Arguments::texts(const std::string& name) const {
  return has(name) ? values_.at(name) : std::vector<std::string>{};
}

std::optional<std::int64_t> Arguments::integer(const std::string& name, std::int64_t least, std::int64_t most) const {
  const auto given = text(name);
  return given ? std::optional(integer_in(*given, name, least, most)) : std::nullopt;
}

std::vector<std::int64_t> Arguments::integers(const std::string& name, std::int64_t least, std::int64_t most) const {
  if (!has(name)) return {};
  return transformed(split(*text(name) + ",", ','),
                     [&](const std::string& each) { return integer_in(each, name, least, most); });
}

std::optional<double> Arguments::positive(const std::string& name, double most) const {
  const auto given = text(name);
  if (!given) return std::nullopt;
  const auto number = whole_text_as<double>(*given);
  if (!number || !(*number > 0 && *number <= most)) {
    throw InputError(fmt::format("--{} takes a number above 0 and at most {}, not '{}'", name, most, *given));
  }
  return number;
}

std::optional<double> Arguments::duration_seconds(const std::string& name, double most_seconds) const {
  const auto given = text(name);
  if (!given) return std::nullopt;
  std::string_view digits = *given;
  const int unit = std::tolower(static_cast<unsigned char>(digits.back()));
  if (unit == 's' || unit == 'm' || unit == 'h') digits.remove_suffix(1);
  const double seconds = whole_text_as<double>(digits).value_or(0) * (unit == 'h' ? 3600 : unit == 'm' ? 60 : 1);
  if (!(seconds > 0 && seconds <= most_seconds)) {
    throw InputError(fmt::format("--{} takes a time such as 90s, 15m or 24h, above 0 and at most {}h, not '{}'", name,
                                 most_seconds / 3600, *given));
  }
  return seconds;
}

std::optional<std::int64_t> Arguments::size_bytes(const std::string& name, std::int64_t least,
                                                  std::int64_t most_gib) const {
  const auto given = text(name);
  if (!given) return std::nullopt;
  const std::size_t digits = std::min(given->find_first_not_of("0123456789."), given->size());
  const std::string unit = lower_case(given->substr(digits));
  double unit_bytes = unit.empty() || unit == "b" ? 1 : 0;
  for (const auto& [prefix, bytes] : {std::pair<std::string, double>{"k", 0x1p10}, {"m", 0x1p20}, {"g", 0x1p30}}) {
    if (unit == prefix || unit == prefix + "b" || unit == prefix + "ib") unit_bytes = bytes;
  }
  const double bytes = whole_text_as<double>(given->substr(0, digits)).value_or(0) * unit_bytes;
  if (!(bytes >= static_cast<double>(least) && bytes <= static_cast<double>(most_gib) * 0x1p30)) {
    throw InputError(fmt::format("--{} takes a size such as 512, 64K, 4M or 8G, from {} bytes to {}G, not '{}'", name,
                                 least, most_gib, *given));
  }
  return static_cast<std::int64_t>(bytes);
}

std::optional<std::string> Arguments::choice(const std::string& name, const std::vector<std::string>& choices) const {
  auto given = text(name);
  if (!given) return std::nullopt;
  if (std::ranges::count(choices, lower_case(*given)) > 0) return lower_case(*given);
  throw InputError(fmt::format("--{} takes one of {}, not '{}'.{}", name, fmt::join(choices, ", "), *given,
                               did_you_mean(*given, choices)));
}

std::string describe(const Flags& flags) {
  std::ostringstream text;
  text << to_options(flags);
  return text.str();
}

}  // namespace gpuaccept::cli
