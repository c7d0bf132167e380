#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "reporting/compare/history.hpp"

// Which parts gather errors over many runs. A count that is high and stands still names nothing.

namespace gpuaccept::acceptance {

/// Whether `trend` follows a counter of this name, of a GPU or of a host.
bool is_followed(std::string_view counter);

/// By part. The history's occasions must be in order of time.
std::map<int, std::vector<Decline>> rising_errors(const History& history);

}  // namespace gpuaccept::acceptance
