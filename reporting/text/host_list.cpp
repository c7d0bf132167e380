#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include <boost/algorithm/string/replace.hpp>
#include <fmt/format.h>

#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept {
namespace {

/// By length and then by text, which for digits is by value.
using HostNumbers = std::set<std::pair<std::size_t, std::string>>;

/// Slurm pads every number of a range to the width of its first, so "09-10" and "9-10" are ranges, and "9-010" is not.
bool continues_range(const std::string& first, const std::string& last, const std::string& next) {
  return next == fmt::format("{:0{}}", std::stoll(last) + 1, first.size());
}

std::string ranges_of(const HostNumbers& numbers) {
  std::vector<std::pair<std::string, std::string>> ranges;
  for (const auto& [length, number] : numbers) {
    if (ranges.empty() || !continues_range(ranges.back().first, ranges.back().second, number)) {
      ranges.emplace_back(number, number);
    }
    ranges.back().second = number;
  }
  const auto text_of = [](const auto& range) {
    return range.first + (range.first == range.second ? "" : "-" + range.second);
  };
  return joined(each_of(ranges, text_of), ",");
}

}  // namespace

std::string slurm_host_list(const std::vector<std::string>& hosts) {
  constexpr std::size_t most_digits = 9;
  std::map<std::pair<std::string, bool>, HostNumbers> by_prefix;  // with whether a number follows it
  for (const std::string& host : hosts) {
    const std::size_t digits = host.size() - (host.find_last_not_of("0123456789") + 1);
    const std::size_t cut = host.size() - (digits > most_digits ? 0 : digits);
    by_prefix[{host.substr(0, cut), cut < host.size()}].emplace(host.size() - cut, host.substr(cut));
  }
  std::vector<std::string> parts;
  parts.reserve(by_prefix.size());
  for (const auto& [prefix, numbers] : by_prefix) {
    parts.push_back(numbers.size() == 1 ? prefix.first + numbers.begin()->second
                                        : fmt::format("{}[{}]", prefix.first, ranges_of(numbers)));
  }
  return joined(parts, ",");
}

std::string shell_quoted(const std::string& text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-.,/:=@%+").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  return "'" + boost::replace_all_copy(text, "'", "'\\''") + "'";
}

}  // namespace gpuaccept
