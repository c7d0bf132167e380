#include "bench/runtime/deadline.hpp"

#include <condition_variable>
#include <mutex>

#include <unistd.h>

namespace gpuaccept::runtime {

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
