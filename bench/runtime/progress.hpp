#pragma once

#include <cstdint>
#include <string>

#include "bench/runtime/job.hpp"

namespace gpuaccept::runtime {

/// One phase of the work. It tells the watchdog that this rank lives, and rank 0 shows it on standard error: as a bar
/// on a terminal, and as an occasional plain line in a log.
class Progress {
 public:
  Progress(Job& job, std::string phase, std::int64_t total = 0);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void advance();
  void set_total(std::int64_t total) { total_ = total; }

 private:
  void show();

  Job& job_;
  std::string phase_;
  std::int64_t total_;
  std::int64_t done_ = 0;
  bool on_terminal_;
  Clock::time_point last_shown_;
};

}  // namespace gpuaccept::runtime
