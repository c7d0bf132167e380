#pragma once

#include <array>
#include <csignal>
#include <cstdint>
#include <string>
#include <vector>

#include <sys/resource.h>

namespace gpuaccept {

/// On some damaged files the HDF5 library crashes, spins, or fills gigabytes of memory. While a guard lives, time and
/// memory are limited in proportion to the file, and a crash ends the program as bad input does: with `message` and
/// exit code 2. Only for commands that have no other thread and nothing to save.
class CrashGuard {
 public:
  CrashGuard(const std::string& message, std::uintmax_t file_bytes);
  ~CrashGuard();
  CrashGuard(const CrashGuard&) = delete;
  CrashGuard& operator=(const CrashGuard&) = delete;

 private:
  static constexpr std::array signals{SIGSEGV, SIGBUS, SIGFPE, SIGABRT, SIGPROF};

  std::string message_;
  std::vector<char> stack_;  ///< for the handler, since the crash may be a stack overflow
  stack_t previous_stack_{};
  rlimit previous_memory_limit_{};
  std::array<struct sigaction, signals.size()> previous_actions_{};
};

}  // namespace gpuaccept
