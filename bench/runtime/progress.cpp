#include "bench/runtime/progress.hpp"

#include <cstdio>

#include "bench/runtime/launcher.hpp"

namespace gpuaccept::runtime {

Progress::Progress(Job& job, std::string phase, std::int64_t total)
    : job_(job), phase_(std::move(phase)), total_(total), on_terminal_(reaches_terminal(STDERR_FILENO)) {
  job_.note_progress();
  show();
}

Progress::~Progress() {
  if (job_.leads() && on_terminal_) std::fputs("\r\x1b[K", stderr);
}

void Progress::advance() {
  job_.note_progress();
  ++done_;
  if (job_.leads() && seconds_since(last_shown_) > (on_terminal_ ? 0.1 : 30)) show();
}

void Progress::show() {
  if (!job_.leads()) return;
  last_shown_ = Clock::now();
  const auto done = static_cast<long long>(done_);
  const auto total = static_cast<long long>(total_);
  if (on_terminal_ && total_ > 0) {
    constexpr int width = 30;
    const auto filled = static_cast<int>(width * done_ / total_);
    std::fprintf(stderr, "\r\x1b[K%s [%-*.*s] %lld/%lld", phase_.c_str(), width, filled,
                 "##############################", done, total);
  } else if (on_terminal_) {
    std::fprintf(stderr, "\r\x1b[K%s", phase_.c_str());
  } else if (total_ > 0 && done_ > 0) {
    std::fprintf(stderr, "[%7.1f s] %s: %lld of %lld\n", job_.seconds(), phase_.c_str(), done, total);
  } else {
    std::fprintf(stderr, "[%7.1f s] %s\n", job_.seconds(), phase_.c_str());
  }
}

}  // namespace gpuaccept::runtime
