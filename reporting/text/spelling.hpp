#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpuaccept {

/// " Did you mean 'X'?" for the known word nearest to a mistyped one, or "" when none is near.
std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known);

}  // namespace gpuaccept
