#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

// A large cluster has too many culprits to tell of each. These give the first ones, and count the rest.

namespace gpuaccept {

/// "n1, n2 and 5 more".
template <typename Name>
std::string short_list(const std::vector<Name>& names, std::size_t most_shown = 16) {
  const auto shown = std::span(names).first(std::min(names.size(), most_shown));
  const std::size_t rest = names.size() - shown.size();
  return fmt::format("{}{}", fmt::join(shown, ", "), rest == 0 ? "" : fmt::format(" and {} more", rest));
}

inline constexpr std::size_t most_clauses_shown = 4;

/// "n1 is hot; n2 is slow; and 5 more".
inline std::string first_few(std::vector<std::string> clauses, std::size_t most_shown = most_clauses_shown,
                             std::string_view separator = "; ") {
  if (const std::size_t count = clauses.size(); count > most_shown) {
    clauses.resize(most_shown);
    clauses.push_back(fmt::format("and {} more", count - most_shown));
  }
  return fmt::to_string(fmt::join(clauses, separator));
}

}  // namespace gpuaccept
