#pragma once

#include <string_view>

// The TOML files of this folder, which CMake compiles into the program.

namespace gpuaccept::acceptance {

extern const std::string_view baselines_toml;
extern const std::string_view hardware_toml;

}  // namespace gpuaccept::acceptance
