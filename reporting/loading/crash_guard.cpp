#include "reporting/loading/crash_guard.hpp"

#include <algorithm>
#include <fstream>

#include <sys/time.h>
#include <unistd.h>

#include "reporting/text/input_error.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept {
namespace {

std::string_view guard_message;

void exit_as_bad_input(int /*signal*/) {
  [[maybe_unused]] const auto written = ::write(STDERR_FILENO, guard_message.data(), guard_message.size());
  ::_exit(exit_bad_input);
}

void limit_cpu_time(long seconds) {
  const itimerval timer{.it_value = {.tv_sec = seconds}};
  ::setitimer(ITIMER_PROF, &timer, nullptr);
}

void limit_memory_growth(rlimit limit, rlim_t more_bytes) {
  rlim_t pages_in_use = 0;
  if (!(std::ifstream("/proc/self/statm") >> pages_in_use)) return;
  limit.rlim_cur = std::min(limit.rlim_cur, pages_in_use * ::sysconf(_SC_PAGESIZE) + more_bytes);
  ::setrlimit(RLIMIT_AS, &limit);
}

}  // namespace

CrashGuard::CrashGuard(const std::string& message, std::uintmax_t file_bytes)
    : message_("gpuaccept: " + terminal_safe(message) + "\n"), stack_(65536) {
  guard_message = message_;
  stack_t stack{};
  stack.ss_sp = stack_.data();
  stack.ss_size = stack_.size();
  ::sigaltstack(&stack, &previous_stack_);
  struct sigaction action {};
  action.sa_handler = exit_as_bad_input;
  action.sa_flags = SA_ONSTACK;
  for (std::size_t i = 0; i < signals.size(); ++i) ::sigaction(signals[i], &action, &previous_actions_[i]);
  // Far more than a sound file needs, even one that h5repack has compressed.
  limit_cpu_time(3 + static_cast<long>(file_bytes >> 20U));
  ::getrlimit(RLIMIT_AS, &previous_memory_limit_);
  limit_memory_growth(previous_memory_limit_, (rlim_t{256} << 20U) + 100 * file_bytes);
}

CrashGuard::~CrashGuard() {
  limit_cpu_time(0);
  ::setrlimit(RLIMIT_AS, &previous_memory_limit_);
  for (std::size_t i = 0; i < signals.size(); ++i) ::sigaction(signals[i], &previous_actions_[i], nullptr);
  ::sigaltstack(&previous_stack_, nullptr);
}

}  // namespace gpuaccept
