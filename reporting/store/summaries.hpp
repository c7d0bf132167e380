#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "reporting/results/summary.hpp"

namespace gpuaccept::store {

inline constexpr std::size_t most_summary_bytes = std::size_t{16} << 20U;

/// Whether a file that starts with these bytes is JSON. Many logs start with '[' too.
bool is_json(std::string_view start);

/// The playbook's JSON results: one object, an array of them, or one after another. Throws InputError.
std::vector<Summary> parse_summaries(std::string_view bytes, const std::string& file);

}  // namespace gpuaccept::store
