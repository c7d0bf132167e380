#include "bench/telemetry/nccl_capture.hpp"

#include <array>
#include <cerrno>
#include <mutex>

#include <boost/algorithm/string/replace.hpp>
#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <strings.h>
#include <unistd.h>

#include "bench/telemetry/nccl_capture.hpp"
#include "bench/telemetry/quiet_thread.hpp"
#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/diagnosis/text.hpp"

namespace gpuaccept::telemetry {
namespace {

/// Where NCCL itself would have written: it uses the file only from WARN up, and only if it can be opened.
int open_destination(const NcclSettings& settings, int console) {
  const auto pattern = settings.find("NCCL_DEBUG_FILE");
  int file = -1;
  if (pattern != settings.end() && debug_level(settings) >= DebugLevel::warn) {
    // Appending keeps the lines of ranks that share one file from overwriting each other.
    file =
        ::open(expand_debug_file(pattern->second).c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666);
  }
  return file >= 0 ? file : ::fcntl(console, F_DUPFD_CLOEXEC, 0);
}

void write_fully(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(descriptor, text.data(), text.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return;  // as in NCCL, a log that cannot be written does not stop the job
    text.remove_prefix(written);
  }
}

}  // namespace

class NcclCapture::Pump {
 public:
  Pump(int read_end, int destination, DebugLevel wanted)
      : read_end_(read_end), destination_(destination), wanted_(wanted) {
    forget();
  }
  ~Pump() {
    ::close(read_end_);
    ::close(destination_);
  }

  /// Until every writer has closed the pipe.
  void run() {
    pollfd pipe{.fd = read_end_, .events = POLLIN};
    do {
      ::poll(&pipe, 1, -1);
    } while (drain());
  }

  /// Takes what is in the pipe, and returns whether more may come. It gives up if the user's output is blocked.
  bool drain() {
    const std::unique_lock lock(pipe_mutex_, std::chrono::seconds(1));
    if (!lock) return true;
    std::array<char, 65536> block{};  // as much as a pipe holds
    const ssize_t size = ::read(read_end_, block.data(), block.size());
    if (size <= 0) return size < 0 && (errno == EAGAIN || errno == EINTR);
    write_fully(destination_, take({block.data(), static_cast<std::size_t>(size)}));
    return true;
  }

  void report(RankTelemetry& record) {
    const std::lock_guard lock(evidence_mutex_);
    record.transport = diagnoser_->diagnosis().transport;
    record.nccl_log = digest_.text();
  }

  Connections take_connections() {
    const std::lock_guard lock(evidence_mutex_);
    return connections_.take();
  }

  void expect_errors(bool expected) {
    const std::lock_guard lock(evidence_mutex_);
    expects_errors_ = expected;
  }

  void forget() {
    const std::lock_guard lock(evidence_mutex_);
    diagnoser_.emplace().begin("NCCL log");
    digest_ = {};
    expects_errors_ = false;
  }

 private:
  /// Returns what the user should see of it.
  std::string take(std::string_view bytes) {
    const std::lock_guard lock(evidence_mutex_);
    std::string shown(wanted_ == DebugLevel::everything ? bytes : "");
    std::string_view text = unfinished_line_ += bytes;
    for (std::size_t end = text.find('\n'); end != logs::npos; end = text.find('\n')) {
      const std::string_view line = text.substr(0, end + 1);
      if (!expects_errors_) {
        diagnoser_->feed(line);
        digest_.add(line);
      }
      connections_.add(line);
      if (wanted_ == DebugLevel::version || wanted_ == DebugLevel::warn) shown += as_shown_below_info(line);
      text.remove_prefix(line.size());
    }
    unfinished_line_ = std::string(text.substr(0, 4096));
    return shown;
  }

  std::string_view as_shown_below_info(std::string_view line) {
    if (logs::contains(line, "NCCL INFO ")) {
      in_warning_ = false;
      const std::string_view message = logs::after(line, "NCCL INFO ");
      return message.starts_with("NCCL version ") ? message : "";
    }
    // A warning starts with an empty line, and may run over several.
    in_warning_ |= line == "\n" || logs::contains(line, "NCCL WARN");
    return in_warning_ && wanted_ == DebugLevel::warn ? line : "";
  }

  const int read_end_;
  const int destination_;
  const DebugLevel wanted_;
  std::timed_mutex pipe_mutex_;
  std::mutex evidence_mutex_;
  std::optional<Diagnoser> diagnoser_;
  LogDigest digest_;
  ConnectionLog connections_;
  std::string unfinished_line_;
  bool in_warning_ = false;
  bool expects_errors_ = false;
};

NcclCapture::NcclCapture(const std::filesystem::path& root, int console) : settings_(nccl_settings(root)) {
  // NCCL opens its log once, so a job's next attempt takes over the pipe of the one before.
  static std::weak_ptr<Pump> latest;
  if (const std::shared_ptr<Pump> open = latest.lock(); open && open->drain()) {
    pump_ = open;
    pump_->forget();
    return;
  }
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return;
  const std::string path = "/proc/self/fd/" + std::to_string(ends[1]);
  if (::access(path.c_str(), W_OK) != 0 || ::fcntl(ends[0], F_SETFL, O_NONBLOCK) != 0) {
    for (const int end : ends) ::close(end);
    return;
  }
  write_end_ = ends[1];
  const DebugLevel wanted = debug_level(settings_);
  latest = pump_ = std::make_shared<Pump>(ends[0], open_destination(settings_, console), wanted);
  variables_.emplace_back("NCCL_DEBUG_FILE", path.c_str());
  // A line does not say which subsystem it is from, so a user's own choice of them can be neither widened nor undone.
  if (wanted != DebugLevel::everything) {
    variables_.emplace_back("NCCL_DEBUG", "INFO");
    // NCCL 2.30 tells of a communicator's end only under DESTROY. Older versions skip a name that they do not know.
    variables_.emplace_back("NCCL_DEBUG_SUBSYS", "INIT,BOOTSTRAP,ENV,DESTROY");
  }
  quiet_thread([pump = pump_](const std::stop_token&) { pump->run(); }).detach();
}

NcclCapture::~NcclCapture() {
  if (!pump_) return;
  pump_->drain();
  if (write_end_ >= 0) ::close(write_end_);
}

Connections NcclCapture::take_connections() {
  if (!pump_) return {};
  pump_->drain();
  return pump_->take_connections();
}

void NcclCapture::expect_errors(bool expected) {
  if (!pump_) return;
  pump_->drain();
  pump_->expect_errors(expected);
}

void NcclCapture::report(RankTelemetry& record) const {
  record.nccl_variables.clear();
  for (const auto& [name, value] : settings_) record.nccl_variables.append(name).append("=").append(value) += '\n';
  if (!pump_) return;
  pump_->drain();
  pump_->report(record);
  // NCCL's lines start with the kernel's name for the host, which may be a pod's. Their findings must name the node.
  const char* node = std::getenv("GPUACCEPT_NODE_NAME");
  if (node != nullptr && *node != '\0') {
    boost::replace_all(record.nccl_log, expand_debug_file("%h:%p:"), fmt::format("{}:{}:", node, ::getpid()));
  }
}

}  // namespace gpuaccept::telemetry
