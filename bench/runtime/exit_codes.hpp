#pragma once

#include "reporting/text/input_error.hpp"

namespace gpuaccept {

inline constexpr int exit_ok = 0;
inline constexpr int exit_broken = 1;
// 2 is exit_bad_input, which goes with InputError.
inline constexpr int exit_fail = 3;
inline constexpr int exit_incomplete = 4;

}  // namespace gpuaccept
