#pragma once

#include <cstdlib>
#include <functional>
#include <string>
#include <thread>

namespace gpuaccept::runtime {

/// Ends this process if it still exists after `seconds`. For the waits that no watchdog can cover: MPI's start and end,
/// and the watchdog's own last acts.
class Deadline {
 public:
  /// An empty `message` is not printed.
  Deadline(double seconds, std::string message, int exit_code, std::function<void(int)> quit = std::_Exit);

 private:
  std::jthread thread_;
};

}  // namespace gpuaccept::runtime
