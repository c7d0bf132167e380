#pragma once

#include <array>
#include <csignal>
#include <string>
#include <vector>

namespace gpuaccept::cli {

/// The HDF5 library crashes or spins on some damaged files. While a guard lives, either one ends the program as bad
/// input does: with `message` and exit code 2. Only for commands that have no other thread and nothing to save.
class CrashGuard {
 public:
  CrashGuard(const std::string& message, long most_cpu_seconds);
  ~CrashGuard();
  CrashGuard(const CrashGuard&) = delete;
  CrashGuard& operator=(const CrashGuard&) = delete;

 private:
  static constexpr std::array signals{SIGSEGV, SIGBUS, SIGFPE, SIGABRT, SIGVTALRM};

  std::string message_;
  std::vector<char> stack_;  ///< for the handler, since the crash may be a stack overflow
  stack_t previous_stack_{};
  std::array<struct sigaction, signals.size()> previous_actions_{};
};

}  // namespace gpuaccept::cli
