#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <deque>
#include <optional>

#include <fcntl.h>
#include <unistd.h>

#include "bench/health/reading.hpp"
#include "reporting/diagnosis/diagnosis.hpp"

namespace gpuaccept::health {
namespace {

/// /dev/kmsg gives a record for each read, and then says EAGAIN.
std::string all_records(const std::filesystem::path& kmsg) {
  constexpr std::size_t most_bytes = std::size_t{256} << 20U;  // so that a flood cannot keep the caller here
  const int descriptor = ::open(kmsg.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  std::string text;
  std::array<char, 8192> record{};
  while (descriptor >= 0 && text.size() < most_bytes) {
    const ssize_t size = ::read(descriptor, record.data(), record.size());
    if (size < 0 && (errno == EPIPE || errno == EINTR)) continue;  // EPIPE: the ring overwrote some records
    if (size <= 0) break;
    text.append(record.data(), size);
  }
  if (descriptor >= 0) ::close(descriptor);
  return text;
}

/// A record reads "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT". Any further lines of it begin with a space.
std::optional<std::int64_t> sequence_number_of(std::string_view line) {
  const std::size_t comma = line.find(',');
  if (comma == std::string_view::npos || line.starts_with(' ')) return std::nullopt;
  std::int64_t number = 0;
  const auto parsed = std::from_chars(line.data() + comma + 1, line.data() + line.size(), number);
  return parsed.ec == std::errc() ? std::optional(number) : std::nullopt;
}

}  // namespace

KernelLog read_kernel_log(const HostFiles& files) {
  constexpr std::size_t most_lines = 100'000;
  const std::string text = all_records(files.path("dev/kmsg"));
  KernelLog log;
  std::deque<std::pair<std::int64_t, std::string_view>> lines;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    const std::optional<std::int64_t> number = sequence_number_of(line);
    if (!number) continue;
    log.last_record = *number;
    if (line.find("Xid (") != std::string_view::npos || line.find("fallen off the bus") != std::string_view::npos)
      lines.emplace_back(*number, line);
    if (lines.size() > most_lines) lines.pop_front();
  }
  log.lines.assign(lines.begin(), lines.end());
  return log;
}

std::vector<CounterRise> xids_after(const KernelLog& log, std::int64_t record) {
  if (log.lines.empty() || log.lines.back().first <= record) return {};
  Diagnoser diagnoser;
  diagnoser.begin("kernel log");
  for (const auto& [number, line] : log.lines) {
    if (number > record) diagnoser.feed(line + "\n");
  }
  std::vector<CounterRise> xids;
  for (const Finding& finding : diagnoser.diagnosis().findings) {
    // A finding has one count for all its parts.
    const std::int64_t count = finding.parts.size() > 1 ? 1 : std::max<std::int64_t>(finding.count, 1);
    for (const LoggedPart& part : finding.parts)
      xids.push_back({.part = part.name, .name = finding.id, .after = count});
    if (finding.parts.empty()) xids.push_back({.name = finding.id, .after = count});
  }
  return xids;
}

}  // namespace gpuaccept::health
