#pragma once

#include <string>
#include <string_view>

#include "reporting/text/words.hpp"

namespace gpuaccept {

/// The JSON of `dcgmi diag` lists the serial numbers of what it tested. DcgmTests has them under these keys, which no
/// test can have.
inline constexpr std::string_view dcgm_board_prefix = "board ";
inline std::string dcgm_board_key(std::string_view serial) {
  return std::string(dcgm_board_prefix) + plain_name(serial);
}

/// One finding holds the failures of all the files. So DcgmTests also has this key for each finding that it is part of.
inline std::string dcgm_finding_key(std::string_view id) { return "finding " + std::string(id); }

}  // namespace gpuaccept
