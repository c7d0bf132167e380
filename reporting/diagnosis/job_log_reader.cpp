#include "reporting/diagnosis/job_log_reader.hpp"

#include <algorithm>

#include "reporting/diagnosis/job_log_reader.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::size_t longest_source_bytes = 512;
constexpr std::size_t longest_nccl_message_bytes = 1024;

/// Where the next "NCCL INFO", "NCCL WARN" or "NCCL ERROR" starts.
std::size_t find_level(std::string_view text, std::size_t from) {
  for (std::size_t at = text.find("NCCL ", from); at != npos; at = text.find("NCCL ", at + 1)) {
    const std::string_view level = text.substr(at + 5);
    if (begins(level, "INFO") || begins(level, "WARN") || begins(level, "ERROR")) return at;
  }
  return npos;
}

}  // namespace

std::optional<NcclStamp> JobLogReader::stamp_in(std::string_view source) const {
  std::optional<NcclStamp> stamp = find_nccl_stamp(source);
  if (!stamp || stamp->before.empty() || !is_blank(stamp->before.back()) || is_letter(stamp->host.front()))
    return stamp;
  // A row of nccl-tests is printed in pieces, so its last number may be glued to the host: "-1gpu-f01".
  const std::size_t digits = leading(stamp->host, [](char c) { return is_digit(c) || c == '-' || c == '.'; }).size();
  for (std::size_t glued = 0; glued <= std::min<std::size_t>(digits, 16); ++glued) {
    if (names_.is_known_host(stamp->host.substr(glued))) {
      return NcclStamp{source.substr(0, stamp->before.size() + glued), stamp->host.substr(glued), stamp->pid};
    }
  }
  return stamp;
}

Name JobLogReader::origin_of(const Prefix& prefix) {
  if (!prefix.host.empty()) return names_.host(prefix.host);
  if (prefix.task) return names_.task(*prefix.task);
  return prefix.rank ? names_.rank(*prefix.rank) : file_;
}

NcclJob::Speaker JobLogReader::speaker_of(std::string_view source) {
  const std::optional<NcclStamp> stamp = stamp_in(source);
  if (!stamp) return {origin_of(split_prefix(source))};
  const Name host = names_.host(stamp->host);
  names_.claim(file_, host);
  if (!stamp->before.empty()) {
    if (const std::optional<int> task = split_prefix(stamp->before).task) names_.claim(names_.task(*task), host);
  }
  return {host, stamp->pid};
}

std::string_view JobLogReader::before_nccl(const Line& line) const {
  const std::optional<NcclStamp> stamp = stamp_in(line.text.substr(0, find_level(line.text, 0)));
  return stamp ? stamp->before : std::string_view();
}

void JobLogReader::read_nccl_line(const Line& line) {
  recognised_ = true;
  const std::string_view text = line.text;
  std::size_t level = find_level(text, 0);
  // Processes that share an output may glue their lines together.
  for (std::size_t start = 0; level != npos;) {
    const std::size_t next = find_level(text, level + 1);
    start = std::max(start, level - std::min(level, longest_source_bytes));
    const std::size_t end = std::min({next, text.size(), level + longest_nccl_message_bytes});
    const Line part =
        text.size() > longest_nccl_message_bytes ? Line{text.substr(start, end - start), line.number, line.file} : line;
    read_message(text.substr(start, level - start), text.substr(level, end - level), part);
    start = level;
    level = next;
  }
}

void JobLogReader::read_message(std::string_view source, std::string_view text, const Line& line) {
  if (skip(text, "NCCL INFO")) {
    const std::string_view message = trim(text);
    if (NcclJob::is_telling(message)) job_.read_info(speaker_of(source), message, line, ledger_);
    return;
  }
  const NcclJob::Speaker speaker = speaker_of(source);
  const std::optional<Meaning> fault = classify_warning(source, text);
  if (!fault) {
    job_.read_unknown_warning(speaker, line, ledger_);
  } else if (!fault->id.empty()) {
    record(*fault, speaker.origin, text, line);
  }
}

void JobLogReader::record(const Meaning& fault, Name origin, std::string_view message, const Line& line) {
  const Name peer = fault.blames_peer ? names_.peer(before(peer_in(message), "%")) : no_name;
  const bool names_adapter = fault.id == "nccl.ib_completion_error";
  ledger_.add({fault, origin, peer, names_adapter ? first_word(after(message, "hca ")) : std::string_view()}, line);
}

void JobLogReader::read_plain_fault(const Line& line) {
  const std::optional<Meaning> fault = classify_plain_line(line.text);
  if (!fault) return;
  recognised_ = true;
  record(*fault, origin_of(split_prefix(line.text)), line.text, line);
}

void JobLogReader::read_launcher_line(const Line& line) {
  if (bad_end_.empty()) bad_end_ = printable(trim(line.text), 200);

  // "srun: error: hgx-118: tasks 8-10,12: Exited with exit code 2" tells where those tasks ran.
  const std::string_view report = after(line.text, "srun: error: ");
  std::string_view tasks = after(report, ": task");
  skip(tasks, "s");
  tasks = before(trim(tasks), ":").substr(0, 128);
  if (tasks.empty()) return;
  const Name host = names_.host(before(report, ":"));
  for (int budget = 64; !tasks.empty(); tasks = after(tasks, ",")) {
    const std::optional<int> first = leading_integer(tasks);
    if (!first) return;
    const int last = leading_integer(after(before(tasks, ","), "-")).value_or(*first);
    for (std::int64_t task = *first; task <= last && budget > 0; ++task, --budget) {
      names_.claim(names_.task(static_cast<int>(task)), host);
    }
  }
}

}  // namespace gpuaccept::logs
