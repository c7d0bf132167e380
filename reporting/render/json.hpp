#pragma once

#include <string>
#include <string_view>

#include "reporting/results/comparison.hpp"
#include "reporting/results/verdict.hpp"

namespace gpuaccept::render {

/// How every verdict's JSON begins.
inline constexpr std::string_view json_opening = "{\n  \"verdict\": ";

/// An acceptance with one test also has the playbook's result keys at the top level.
std::string to_json(const Verdict& verdict);

inline constexpr std::string_view comparison_json_opening = "{\n  \"old_verdict\": ";
std::string to_json(const Comparison& comparison);
/// One entry of an energy profile's `runs`.
std::string to_json(const RunFigures& run);

}  // namespace gpuaccept::render
