#include "bench/cli/crash_guard.hpp"

#include <sys/time.h>
#include <unistd.h>

#include "bench/cli/command.hpp"
#include "reporting/results/utf8.hpp"

namespace gpuaccept::cli {
namespace {

std::string_view guard_message;

void exit_as_bad_input(int /*signal*/) {
  [[maybe_unused]] const auto written = ::write(STDERR_FILENO, guard_message.data(), guard_message.size());
  ::_exit(exit_bad_input);
}

void limit_cpu_time(long seconds) {
  const itimerval timer{.it_value = {.tv_sec = seconds}};
  ::setitimer(ITIMER_VIRTUAL, &timer, nullptr);
}

}  // namespace

CrashGuard::CrashGuard(const std::string& message, long most_cpu_seconds)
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
  limit_cpu_time(most_cpu_seconds);
}

CrashGuard::~CrashGuard() {
  limit_cpu_time(0);
  for (std::size_t i = 0; i < signals.size(); ++i) ::sigaction(signals[i], &previous_actions_[i], nullptr);
  ::sigaltstack(&previous_stack_, nullptr);
}

}  // namespace gpuaccept::cli
