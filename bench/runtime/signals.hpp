#pragma once

#include <cstdlib>
#include <functional>
#include <string>
#include <string_view>
#include <thread>

// What ends a process from outside its own work.

namespace gpuaccept::runtime {

/// From now on SIGUSR1, SIGTERM, SIGHUP and SIGINT only ask the job to stop. A second SIGINT ends the process at once.
void catch_stop_signals();
/// For a program that has something to undo: SIGQUIT asks too, and no number of signals ends it.
void catch_all_stop_signals();

/// The name of the signal that asked; empty while none has.
std::string_view stop_signal();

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
