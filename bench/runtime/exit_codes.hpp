#pragma once

namespace gpuaccept {

inline constexpr int exit_ok = 0;
inline constexpr int exit_broken = 1;
inline constexpr int exit_bad_input = 2;
inline constexpr int exit_fail = 3;
inline constexpr int exit_incomplete = 4;

}  // namespace gpuaccept
