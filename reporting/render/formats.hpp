#pragma once

#include <string>
#include <string_view>

#include "reporting/results/comparison.hpp"
#include "reporting/results/job_state.hpp"
#include "reporting/results/trend.hpp"
#include "reporting/results/verdict.hpp"

// The forms of a verdict and of a comparison. The HTML report has a folder of its own.

namespace gpuaccept::render {

/// The scaling table, the checks, the culprits with advice, and last the verdict line.
std::string to_terminal(const Verdict& verdict, bool colour);

/// For a terminal. Long lists are cut short; to_json() has them whole.
std::string to_terminal(const Comparison& comparison);
std::string to_terminal(const SideBySide& table);

/// How every verdict's JSON begins.
inline constexpr std::string_view json_opening = "{\n  \"verdict\": ";

/// An acceptance with one test also has the playbook's result keys at the top level.
std::string to_json(const Verdict& verdict);

inline constexpr std::string_view comparison_json_opening = "{\n  \"old_verdict\": ";
std::string to_json(const Comparison& comparison);
inline constexpr std::string_view side_by_side_json_opening = "{\n  \"side_by_side\": ";
std::string to_json(const SideBySide& table);
/// One entry of an energy profile's `runs`.
std::string to_json(const RunFigures& run);

/// It leaves out the first `alerts_shown` alerts.
std::string to_terminal(const JobState& job, std::size_t alerts_shown);
inline constexpr std::string_view job_state_json_opening = "{\n  \"state\": ";
std::string to_json(const JobState& job);

std::string to_terminal(const Trend& trend);
inline constexpr std::string_view trend_json_opening = "{\n  \"runs\": ";
std::string to_json(const Trend& trend);

/// The verdict of `check-node` in one short line, which can be a node's drain reason.
std::string to_drain_reason(const Verdict& verdict);

inline constexpr std::string_view junit_opening =
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"gpuaccept\"";

/// One test case for each check. The suite is red exactly when the exit code is not 0; `strict` is --strict.
std::string to_junit(const Verdict& verdict, bool strict);

inline constexpr std::string_view prometheus_opening = "# HELP gpuaccept_verdict ";

/// For node_exporter's textfile collector, which refuses timestamps and a series that comes twice.
std::string to_prometheus(const Verdict& verdict);

}  // namespace gpuaccept::render
