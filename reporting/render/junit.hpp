#pragma once

#include <string>
#include <string_view>

#include "reporting/results/verdict.hpp"

namespace gpuaccept::render {

inline constexpr std::string_view junit_opening =
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"gpuaccept\"";

/// One test case for each check. The suite is red exactly when the exit code is not 0; `strict` is --strict.
std::string to_junit(const Verdict& verdict, bool strict);

}  // namespace gpuaccept::render
