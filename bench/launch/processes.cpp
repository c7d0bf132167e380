#include "bench/launch/processes.hpp"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <future>
#include <mutex>
#include <regex>
#include <thread>

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>

#include "bench/launch/settings.hpp"
#include "bench/runtime/signals.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::launching {
namespace {

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The shell waits a second before it follows its rank, so that the others of a shared crash are heard too.
// A launcher that ends a step sends SIGKILL to one process after another, and the shell may speak before its own turn.
// So it tells of a SIGKILL twice: at once, which keeps the deaths in order, and again once it has outlived the rank.
constexpr const char* watching_shell =
    R"sh(trap : HUP INT TERM USR1; [ -z "$0" ] || export GPUACCEPT_NODE_NAME="$(cat "$0")"; "$@"; code=$?; )sh"
    R"sh([ $code -gt 128 ] || exit $code; news="gpuaccept: rank ${OMPI_COMM_WORLD_RANK:-$SLURM_PROCID} on )sh"
    R"sh(${GPUACCEPT_NODE_NAME:-$(uname -n)} was ended by signal $((code - 128))"; echo "$news" >&2; )sh"
    R"sh(sleep 0.25; [ $code != 137 ] || echo "$news" >&2; sleep 0.75; exit $code)sh";

/// Passes a step's standard error on, line by line, and listens to it on a thread of its own.
class Relay {
 public:
  Relay() {
    if (::pipe2(ends_.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
    thread_ = std::jthread([this](const std::stop_token& stop) { pass_on(stop); });
  }
  ~Relay() {
    finish();
    for (const int end : ends_) ::close(end);
  }
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;

  int descriptor() const { return ends_[1]; }
  double last_heard_seconds() const { return last_heard_seconds_; }
  bool concluded() const { return concluded_; }
  /// Reads what is left.
  std::vector<Death> finish() {
    thread_ = {};
    return listener_.deaths();
  }

 private:
  void pass_on(const std::stop_token& stop) {
    constexpr int poll_milliseconds = 50;
    std::array<char, 16384> bytes{};
    std::string pending;
    for (bool last = false, idle = false; !(last && idle);) {
      last = stop.stop_requested();
      pollfd pipe{.fd = ends_[0], .events = POLLIN};
      idle = ::poll(&pipe, 1, last ? 0 : poll_milliseconds) <= 0;
      if (idle) continue;
      pending.append(bytes.data(), std::max<ssize_t>(0, ::read(ends_[0], bytes.data(), bytes.size())));
      last_heard_seconds_ = steady_seconds();
      for (std::size_t end = pending.find('\n'); end != std::string::npos; end = pending.find('\n')) {
        if (listener_.hear(pending.substr(0, end + 1))) std::fwrite(pending.data(), 1, end + 1, stderr);
        pending.erase(0, end + 1);
      }
      concluded_ = listener_.concluded;
    }
    std::fwrite(pending.data(), 1, pending.size(), stderr);
  }

  std::array<int, 2> ends_{};
  StepListener listener_;
  std::atomic<double> last_heard_seconds_ = steady_seconds();
  std::atomic<bool> concluded_ = false;
  std::jthread thread_;
};

/// The longest that a live job can go without a word or a checkpoint. Its own watchdog acts well within that.
double longest_silence_seconds(const Words& words) {
  constexpr double longest_writing_seconds = 400;
  return seconds_in(words, "timeout", usual_timeout_seconds) + seconds_in(words, "checkpoint-interval", 30) +
         longest_writing_seconds;
}

}  // namespace

std::string Answer::complaint() const {
  if (!exit_code) return "no answer in time";
  const std::vector<std::string> lines = split(trimmed(errors), '\n');
  return lines.empty() ? fmt::format("exit code {}", *exit_code) : lines.back();
}

Answer ask(runtime::ChildProcess::Launch launch, double seconds) {
  constexpr std::size_t most_bytes = std::size_t{64} << 20U;
  const runtime::Capture output;
  const runtime::Capture errors;
  if (launch.output == STDERR_FILENO) launch.output = output.descriptor();
  launch.errors = errors.descriptor();
  runtime::ChildProcess child(launch);
  const std::optional<int> exit_code = child.wait([deadline = steady_seconds() + seconds] {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return steady_seconds() > deadline;
  });
  return {exit_code, output.text(most_bytes), errors.text()};
}

void side_by_side(std::size_t count, const std::function<void(std::size_t)>& work) {
  constexpr std::size_t most_at_once = 128;
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> workers;
  while (workers.size() < std::min(count, most_at_once)) {
    workers.push_back(std::async(std::launch::async, [&] {
      for (std::size_t at = next++; at < count; at = next++) work(at);
    }));
  }
  for (std::future<void>& worker : workers) worker.get();
}

std::vector<std::string> in_watching_shell(const std::vector<std::string>& program, const std::string& name_file) {
  std::vector<std::string> words{"sh", "-c", watching_shell, name_file};
  append(words, program);
  return words;
}

bool StepListener::hear(const std::string& line) {
  if (line.ends_with(runtime::concluded_line)) {
    concluded = true;
    return false;
  }
  constexpr std::size_t longest_report = 400;
  static const std::regex report(R"(gpuaccept: rank (\d{1,9}) on (\S+) was ended by signal (\d{1,3})\s*$)");
  std::smatch found;
  if (line.size() > longest_report || !std::regex_search(line, found, report)) return true;
  const int signal = std::stoi(found[3]);
  const bool was_told_to_stop = signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGUSR1;
  const int rank = std::stoi(found[1]);
  const bool is_new = !reported_ranks_.contains(rank);
  if (was_told_to_stop || (concluded && is_new)) return false;
  if (is_new) {
    reported_ranks_.insert(rank);
    reports_.push_back({found[2], rank, signal});
    if (signal == SIGKILL) return false;
  }
  dead_ranks_.insert(rank);
  return dead_ranks_.size() <= most_clauses_shown;
}

std::vector<Death> StepListener::deaths() const {
  std::vector<Death> deaths = reports_;
  std::erase_if(deaths, [&](const Death& death) { return !dead_ranks_.contains(death.rank); });
  return deaths;
}

runtime::Environment variables_of(const Step& step, LauncherKind kind) {
  runtime::Environment variables = step.variables;
  variables[runtime::launcher_variable] = launcher_names.at(static_cast<std::size_t>(kind));
  if (step.supervised) variables[runtime::supervised_variable] = "1";
  return variables;
}

StepEnd run_to_its_end(runtime::ChildProcess::Launch launch, const Step& step, const std::function<void()>& meanwhile) {
  // With a host's link down, mpirun and srun can wait for it for ever, though all the other ranks have gone.
  constexpr double leaving_seconds = 10;
  const double silence_seconds = longest_silence_seconds(step.words);
  const std::string output = step.words.value("output").value_or("");
  Relay relay;
  launch.output = STDOUT_FILENO;
  launch.errors = relay.descriptor();
  std::fflush(stdout);
  runtime::ChildProcess child(launch);

  std::string stamp = stamp_of(output);
  double written_seconds = steady_seconds();
  std::optional<double> concluded_seconds;
  bool stop_passed_on = false;
  const std::optional<int> exit_code = child.wait([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    // Both launchers hand SIGUSR1 to the ranks and wait. After any other signal they would soon kill them.
    if (!runtime::stop_signal().empty() && !std::exchange(stop_passed_on, true)) child.send(SIGUSR1);
    meanwhile();
    const double now = steady_seconds();
    if (const std::string latest = stamp_of(output); latest != std::exchange(stamp, latest)) written_seconds = now;
    if (relay.concluded() && !concluded_seconds) concluded_seconds = now;
    const bool lingers = now - concluded_seconds.value_or(now) > leaving_seconds;
    const bool is_silent = now - std::max(written_seconds, relay.last_heard_seconds()) > silence_seconds;
    return step.supervised && (lingers || is_silent);
  });
  if (!exit_code) say(launch.words.front() + " still waits for ranks that will not answer, so it is ended");
  const int last_code = child.end_group();
  return {exit_code.value_or(last_code), relay.finish()};
}

std::string stamp_of(const std::string& file) {
  struct stat status {};
  if (::stat(file.c_str(), &status) != 0) return "";
  return fmt::format("{} {} {}", status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

}  // namespace gpuaccept::launching
