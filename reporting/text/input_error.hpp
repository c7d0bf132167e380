#pragma once

#include <stdexcept>
#include <string>

namespace gpuaccept {

/// A flag or file that the user must correct. The message names the cause; the program exits with 2.
class InputError : public std::runtime_error {
 public:
  explicit InputError(std::string message) : std::runtime_error(without_controls(std::move(message))) {}

 private:
  /// Messages quote the input, whose escape codes a terminal would obey.
  static std::string without_controls(std::string text) {
    unsigned char previous = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
      const auto byte = static_cast<unsigned char>(text[at]);
      if ((byte < 0x20 && byte != '\n') || byte == 0x7F) text[at] = '?';
      if (previous == 0xC2 && byte >= 0x80 && byte < 0xA0) text.replace(at - 1, 2, "??");
      previous = byte;
    }
    return text;
  }
};

}  // namespace gpuaccept
