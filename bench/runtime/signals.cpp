#include "bench/runtime/signals.hpp"

#include <atomic>
#include <csignal>

namespace gpuaccept::runtime {
namespace {

std::atomic<int> caught_signal = 0;

void note_signal(int number) { caught_signal = number; }

}  // namespace

void catch_stop_signals() {
  for (const int number : {SIGUSR1, SIGTERM, SIGINT}) {
    struct sigaction action {};
    action.sa_handler = note_signal;
    action.sa_flags = static_cast<int>(SA_RESTART | (number == SIGINT ? SA_RESETHAND : 0));
    ::sigaction(number, &action, nullptr);
  }
  // A limit on file sizes then gives an error like a full disk's, and a closed log does not cost the results.
  for (const int number : {SIGXFSZ, SIGPIPE}) std::signal(number, SIG_IGN);
}

std::string_view stop_signal() {
  const int number = caught_signal;
  return number == 0 ? "" : number == SIGUSR1 ? "SIGUSR1" : number == SIGTERM ? "SIGTERM" : "SIGINT";
}

}  // namespace gpuaccept::runtime
