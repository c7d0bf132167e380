#include "bench/runtime/signals.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>

#include <unistd.h>

namespace gpuaccept::runtime {
namespace {

constexpr std::array stop_signals{std::pair{SIGUSR1, "SIGUSR1"}, std::pair{SIGTERM, "SIGTERM"},
                                  std::pair{SIGINT, "SIGINT"}, std::pair{SIGHUP, "SIGHUP"},
                                  std::pair{SIGQUIT, "SIGQUIT"}};
std::atomic<int> caught_signal = 0;

void catch_signal(int number, unsigned flags = 0) {
  struct sigaction action {};
  action.sa_handler = [](int caught) { caught_signal = caught; };
  action.sa_flags = static_cast<int>(SA_RESTART | flags);
  ::sigaction(number, &action, nullptr);
}

}  // namespace

void catch_stop_signals() {
  catch_signal(SIGUSR1);
  catch_signal(SIGTERM);
  catch_signal(SIGINT, SA_RESETHAND);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) catch_signal(SIGHUP);  // under nohup it stays ignored
  // A limit on file sizes then gives an error like a full disk's, and a closed log does not cost the results.
  for (const int number : {SIGXFSZ, SIGPIPE}) std::signal(number, SIG_IGN);
}

void catch_all_stop_signals() {
  catch_stop_signals();
  catch_signal(SIGINT);
  catch_signal(SIGQUIT);
}

std::string_view stop_signal() {
  const auto known = std::ranges::find(stop_signals, caught_signal.load(), &std::pair<int, const char*>::first);
  return known == stop_signals.end() ? "" : known->second;
}

Deadline::Deadline(double seconds, std::string message, int exit_code, std::function<void(int)> quit)
    : thread_([seconds, message = std::move(message), exit_code, quit = std::move(quit)](const std::stop_token& stop) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any().wait_for(lock, stop, std::chrono::duration<double>(seconds),
                                               [] { return false; });
        if (stop.stop_requested()) return;
        // Not through stdio, whose lock the stuck thread may hold.
        const std::string line = message.empty() ? "" : "gpuaccept: " + message + "\n";
        [[maybe_unused]] const auto written = ::write(STDERR_FILENO, line.data(), line.size());
        quit(exit_code);
      }) {}

}  // namespace gpuaccept::runtime
