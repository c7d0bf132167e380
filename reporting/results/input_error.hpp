#pragma once

#include <stdexcept>

namespace gpuaccept {

/// A flag or file that the user must correct. The message names the cause; the program exits with 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace gpuaccept
