#pragma once

#include <string>
#include <string_view>

#include "reporting/results/verdict.hpp"

namespace gpuaccept::render {

inline constexpr std::string_view prometheus_opening = "# HELP gpuaccept_verdict ";

/// For node_exporter's textfile collector, which refuses timestamps and a series that comes twice.
std::string to_prometheus(const Verdict& verdict);

}  // namespace gpuaccept::render
