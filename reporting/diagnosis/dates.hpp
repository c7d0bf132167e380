#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "reporting/diagnosis/diagnosis.hpp"

namespace gpuaccept::logs {

/// The date and time near the start of a line, on the clock of `since`. Nothing if it has none.
std::optional<std::int64_t> time_of_line(std::string_view text, const Since& since);

}  // namespace gpuaccept::logs
