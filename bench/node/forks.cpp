#include "bench/node/forks.hpp"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <thread>
#include <vector>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/runtime/child_process.hpp"

namespace gpuaccept::node {
namespace {

// A child's exit code tells what it has left in its file.
constexpr int left_a_reply = 70;
constexpr int left_an_error = 71;

struct Child {
  pid_t pid = -1;  ///< -1 once it is gone
  runtime::Capture file;

  std::string contents() const {
    struct stat status {};
    ::fstat(file.descriptor(), &status);
    std::string bytes(status.st_size, '\0');
    bytes.resize(std::max<ssize_t>(0, ::pread(file.descriptor(), bytes.data(), bytes.size(), 0)));
    return bytes;
  }

  /// Its wait status, if it has just ended.
  std::optional<int> reap() {
    int status = 0;
    if (pid < 0 || ::waitpid(pid, &status, WNOHANG) != pid) return std::nullopt;
    pid = -1;
    return status;
  }
};

[[noreturn]] void live_as_child(const Child& own, bool verbose, const std::function<void(const Reply&)>& work) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // One that is stuck in a driver must not hold open the pipe that a script reads the verdict from.
  if (!verbose) ::dup2(::open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  const auto leave = [&](std::string_view bytes, int exit_code) {
    std::_Exit(::write(own.file.descriptor(), bytes.data(), bytes.size()) == std::ssize(bytes) ? exit_code
                                                                                               : EXIT_FAILURE);
  };
  try {
    work([&](const std::string& bytes) { leave(bytes, left_a_reply); });
  } catch (const std::exception& error) {
    leave(error.what(), left_an_error);
  }
  std::_Exit(EXIT_SUCCESS);
}

Answer wait_for_answer(std::vector<Child>& children, Clock::time_point deadline,
                       const std::function<bool()>& call_off) {
  for (; Clock::now() < deadline; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    for (Child& child : children) {
      const std::optional<int> status = child.reap();
      if (!status) continue;
      if (WIFSIGNALED(*status))
        return {Answer::Kind::none, std::string("a process of the check died: ") + ::strsignal(WTERMSIG(*status))};
      if (WEXITSTATUS(*status) == left_a_reply) return {Answer::Kind::given, child.contents()};
      if (WEXITSTATUS(*status) == left_an_error) return {Answer::Kind::none, child.contents()};
    }
    if (std::ranges::all_of(children, [](const Child& child) { return child.pid < 0; }))
      return {Answer::Kind::none, "the check's processes ended without a result"};
    if (call_off && call_off()) return {Answer::Kind::called_off};
  }
  return {Answer::Kind::too_late};
}

}  // namespace

Answer ask_children(int count, Clock::time_point deadline, bool verbose,
                    const std::function<void(int child, const Reply&)>& work, const std::function<bool()>& call_off) {
  std::signal(SIGCHLD, SIG_DFL);  // were it ignored, the exit codes would be thrown away
  std::fflush(nullptr);
  std::vector<Child> children(count);
  for (int index = 0; index < count; ++index) {
    children[index].pid = ::fork();
    if (children[index].pid == 0)
      live_as_child(children[index], verbose, [&](const Reply& reply) { work(index, reply); });
  }
  const bool all_began = std::ranges::count(children, -1, &Child::pid) == 0;
  const Answer answer = all_began ? wait_for_answer(children, deadline, call_off)
                                  : Answer{Answer::Kind::none, "no further process could be started"};

  // The next job needs the GPUs' memory, which the driver frees as a process ends.
  const auto patience = std::min(Clock::now() + std::chrono::seconds(10), deadline + std::chrono::seconds(1));
  for (const Child& child : children) {
    if (child.pid > 0) ::kill(child.pid, SIGKILL);
  }
  for (Child& child : children) {
    while (child.pid > 0 && !child.reap() && Clock::now() < patience)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return answer;
}

}  // namespace gpuaccept::node
