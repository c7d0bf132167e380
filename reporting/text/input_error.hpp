#pragma once

#include <stdexcept>
#include <string>

#include "reporting/text/utf8.hpp"

namespace gpuaccept {

inline constexpr int exit_bad_input = 2;

/// A flag or file that the user must correct. The message names the cause; the program exits with `exit_bad_input`.
class InputError : public std::runtime_error {
 public:
  explicit InputError(std::string_view message) : std::runtime_error(without_controls(message)) {}

 private:
  /// Messages quote the input, whose escape codes a terminal would obey.
  static std::string without_controls(std::string_view text) {
    std::string shown;
    while (!text.empty()) {
      const Character next = first_character(text);
      shown += next.is_control() && next.code != '\n' ? "?" : next.bytes;
      text.remove_prefix(next.bytes.size());
    }
    return shown;
  }
};

}  // namespace gpuaccept
