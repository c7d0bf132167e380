#include "reporting/diagnosis/job/job_log_reader.hpp"

#include <algorithm>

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

/// Removes ":digits" from the end of `text`.
std::optional<int> take_last_number(std::string_view& text) {
  const std::string_view digits = trailing(text, is_digit);
  text.remove_suffix(digits.size());
  if (!text.ends_with(':')) return std::nullopt;
  text.remove_suffix(1);
  return leading_integer(digits);
}

/// Finds the stamp in the text that precedes "NCCL INFO" or "NCCL WARN".
std::optional<NcclStamp> find_nccl_stamp(std::string_view text) {
  const std::size_t device = text.rfind('[');
  if (device == npos || device == 0) return std::nullopt;
  text = text.substr(0, device - 1);
  if (!take_last_number(text)) return std::nullopt;
  const std::optional<int> pid = take_last_number(text);
  const std::string_view host = trailing(text, is_host_character);
  if (!pid || host.empty()) return std::nullopt;
  return NcclStamp{text.substr(0, text.size() - host.size()), host, *pid};
}

/// Whether the text before a stamp is no other process's. From 2.26 on, NCCL puts the time before a warning.
bool is_start_of_line(std::string_view text) {
  if (starts_like(trim(text), "[9999-")) text = after(text, "]");
  return std::ranges::none_of(text, [](char c) { return is_letter(c) || is_digit(c); });
}

/// The adapter or the GPU that a message is about, or "".
std::string part_in(std::string_view id, std::string_view message) {
  if (id == "nccl.ib_completion_error") return std::string(first_word(after(message, "hca ")));
  if (id == "ucx.transfer_error") return std::string(before(last_word(before(message, " (synd ")), "/"));
  if (id == "gpu.inforom") return std::string(first_word(after(message, " at gpu ")));
  const std::optional<int> device = leading_integer(after(message, ", device "));
  return id == "gpu.not_reproducible" && device ? "GPU " + std::to_string(*device) : "";
}

/// An EFA adapter's address, as in "My EFA addr: fi_addr_efa://[fe80::1]:0:1001".
std::string_view efa_address_after(std::string_view message, std::string_view marker) {
  return before(after(first_word(after(message, marker)), "["), "]");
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

NcclJob::Speaker JobLogReader::speaker_of(std::string_view source, const Line& line) {
  const std::optional<NcclStamp> stamp = stamp_in(source);
  if (!stamp) {
    output_.hosts.note_missing_stamp();
    return {names_.origin_of(line)};
  }
  const Name host = names_.host(stamp->host);
  const bool starts_line = is_start_of_line(stamp->before);
  output_.hosts.note_stamp(host, stamp->pid, starts_line);
  if (!starts_line) {
    output_.hosts.note_torn_line();
    output_.course.note_line_beside_nccl();
  }
  names_.claim(file_, host);
  // Where another process's text comes first, the label is that process's.
  const bool has_stream = line.label.task || !line.label.pod.empty();
  if (has_stream && starts_line) {
    names_.claim(line.label.task ? names_.task(*line.label.task) : names_.pod(line.label.pod), host);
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
    if (next != npos) output_.hosts.note_torn_line();
    start = std::max(start, level - std::min(level, longest_source_bytes));
    const std::size_t end = std::min({next, text.size(), level + longest_nccl_message_bytes});
    Line part = line;
    if (text.size() > longest_nccl_message_bytes) part.text = part.whole = text.substr(start, end - start);
    read_message(text.substr(start, level - start), text.substr(level, end - level), part);
    start = level;
    level = next;
  }
}

void JobLogReader::read_message(std::string_view source, std::string_view text, const Line& line) {
  if (skip(text, "NCCL INFO")) {
    const std::string_view message = trim(text);
    if (NcclJob::is_telling(message)) {
      if (begins(message, "Bootstrap") && contains(message, "Using")) {
        output_.note_start();
        output_.course.note_bootstrap(line);
      }
      job_.read_info(speaker_of(source, line), message, line, ledger_);
      if (message.ends_with("- Init COMPLETE")) output_.course.note_nccl_started(message, line);
      if (message.ends_with("- Destroy COMPLETE")) output_.course.note_clean_exit(line);
      if (message.ends_with("- Abort COMPLETE")) output_.course.note_nccl_closed();
    } else if (!begins(after(source, " "), "[")) {
      output_.hosts.note_torn_line();
    }
    return;
  }
  const NcclJob::Speaker speaker = speaker_of(source, line);
  const std::optional<Meaning> fault = classify_warning(source, text);
  if (!fault) {
    job_.read_unknown_warning(speaker, line, ledger_);
  } else if (fault->id == nvls_refused_buffer.id) {
    job_.read_nvls_refusal(speaker, line);
  } else if (!fault->id.empty()) {
    record(*fault, speaker.origin, text, line);
  }
}

void JobLogReader::record(const Meaning& fault, Name origin, std::string_view message, const Line& line) {
  Name peer = fault.blames_peer ? names_.peer(before(peer_in(message), "%")) : no_name;
  if (fault.id == "nccl.ofi_transfer_error") {
    // Only an error tells a host's address, so a peer is found only if it complains too.
    names_.claim(names_.peer(efa_address_after(message, "My EFA addr: ")), origin);
    peer = names_.peer(efa_address_after(message, "Peer EFA addr: "));
  }
  if (fault.fails) output_.course.note_fault(fault, line);
  ledger_.add({fault, origin, peer, part_in(fault.id, message)}, line);
}

bool JobLogReader::read_plain_fault(const Line& line) {
  const std::optional<Signature> found = classify_plain_line(line.text);
  if (!found || found->fault.id.empty()) return found.has_value();
  recognised_ = true;
  const Name named = found->before_host.empty() ? no_name : found->named_in(line, names_);
  record(found->fault, named == no_name ? names_.origin_of(line) : named, line.text, line);
  if (begins(found->phrase, "Test ") || contains(line.text, "UCX  FATAL")) {
    output_.course.note_failure(line);  // nccl-tests exits at once, and UCX aborts
  } else if (found->fault.fails && !found->is_answer && found->fault.id != "ucx.error") {
    output_.course.note_failed_call(line);
  }
  return true;
}

}  // namespace gpuaccept::logs
