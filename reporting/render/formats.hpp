#pragma once

#include <string>
#include <string_view>

#include "reporting/results/comparison.hpp"
#include "reporting/results/verdict.hpp"

// The forms of a verdict and of a comparison. The HTML report has a folder of its own.

namespace gpuaccept::render {

/// The scaling table, the checks, the culprits with advice, and last the verdict line.
std::string to_terminal(const Verdict& verdict, bool colour);

/// For a terminal. Long lists are cut short; to_json() has them whole.
std::string to_terminal(const Comparison& comparison);

/// How every verdict's JSON begins.
inline constexpr std::string_view json_opening = "{\n  \"verdict\": ";

/// An acceptance with one test also has the playbook's result keys at the top level.
std::string to_json(const Verdict& verdict);

inline constexpr std::string_view comparison_json_opening = "{\n  \"old_verdict\": ";
std::string to_json(const Comparison& comparison);
/// One entry of an energy profile's `runs`.
std::string to_json(const RunFigures& run);

inline constexpr std::string_view junit_opening =
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"gpuaccept\"";

/// One test case for each check. The suite is red exactly when the exit code is not 0; `strict` is --strict.
std::string to_junit(const Verdict& verdict, bool strict);

inline constexpr std::string_view prometheus_opening = "# HELP gpuaccept_verdict ";

/// For node_exporter's textfile collector, which refuses timestamps and a series that comes twice.
std::string to_prometheus(const Verdict& verdict);

}  // namespace gpuaccept::render
