#pragma once

#include <algorithm>
#include <functional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace gpuaccept {

/// The projection of each element, as C++23's `ranges::to` would gather it.
template <typename Range, typename Projection>
auto transformed(Range&& range, Projection project) {
  std::vector<std::decay_t<std::invoke_result_t<Projection&, std::ranges::range_reference_t<Range>>>> values;
  values.reserve(std::size(range));
  for (auto&& element : range) values.push_back(std::invoke(project, element));
  return values;
}

template <typename Range>
auto to_vector(Range&& range) {
  return transformed(range, std::identity{});
}

template <typename Map>
auto keys_of(const Map& map) {
  return transformed(map, &Map::value_type::first);
}

template <typename Map>
auto values_of(const Map& map) {
  return transformed(map, &Map::value_type::second);
}

template <typename Value, typename Range>
void append(std::vector<Value>& list, const Range& more) {
  list.insert(list.end(), std::begin(more), std::end(more));
}

template <typename Range>
std::string joined(const Range& range, std::string_view separator) {
  return fmt::to_string(fmt::join(range, separator));
}

// A large cluster has too many culprits to tell of each. These two give the first ones, and count the rest.

/// "n1, n2 and 5 more".
template <typename Name>
std::string short_list(const std::vector<Name>& names, std::size_t most_shown = 16) {
  const auto shown = std::span(names).first(std::min(names.size(), most_shown));
  const std::size_t rest = names.size() - shown.size();
  return joined(shown, ", ") + (rest == 0 ? "" : fmt::format(" and {} more", rest));
}

inline constexpr std::size_t most_clauses_shown = 4;

/// "n1 is hot; n2 is slow; and 5 more".
inline std::string first_few(std::vector<std::string> clauses, std::size_t most_shown = most_clauses_shown,
                             std::string_view separator = "; ") {
  if (const std::size_t count = clauses.size(); count > most_shown) {
    clauses.resize(most_shown);
    clauses.push_back(fmt::format("and {} more", count - most_shown));
  }
  return joined(clauses, separator);
}

}  // namespace gpuaccept
