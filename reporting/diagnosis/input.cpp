#include "reporting/diagnosis/input.hpp"

#include <array>

#include <fmt/format.h>

#include "reporting/diagnosis/dates.hpp"
#include "reporting/diagnosis/health/remote_shell.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::size_t longest_single_line_bytes = 2048;  // anything longer is many lines glued together
constexpr std::size_t most_block_sources = 16'384;
constexpr int most_damaged_lines = 1000;

constexpr std::array block_kinds{&blocks::nccl_tests, &blocks::json_document, &blocks::ras_report, &blocks::smi_summary,
                                 &blocks::smi_query,  &blocks::smi_xml,       &blocks::dcgm_diag,  &blocks::ibstat,
                                 &blocks::gpu_list,   &blocks::gpu_burn};

/// Which readers a line may concern. One pass over the line finds out, and most lines concern none.
enum Route : std::uint64_t {
  to_nccl = 1,
  to_plain_fault = 2,
  to_launcher = 4,
  to_kernel = 8,
  to_new_block = 16,
  to_table_header = 32,
  to_nccl_banner = 64,
  to_own_output = 128,
  to_work = 256,
  to_any_error = 512,
  to_completion = 1024,
  to_remote_shell = 2048,
  to_bug_report = 4096,
};

PhraseFinder make_router() {
  PhraseFinder router;
  for (const std::string_view phrase : {"NCCL INFO", "NCCL WARN", "NCCL ERROR"}) router.add(phrase, to_nccl);
  router.add("NCCL version 2.", to_nccl_banner);
  router.add("Init COMPLETE", to_completion);
  router.add("Start of NVIDIA bug report", to_bug_report);
  add_remote_shell_phrases(router, to_remote_shell);
  JobCourse::add_work_phrases(router, to_work);
  JobCourse::add_error_phrases(router, to_any_error);
  add_plain_fault_phrases(router, to_plain_fault);
  LauncherReader::add_phrases(router, to_launcher);
  OwnOutputReader::add_phrases(router, to_own_output);
  KernelReader::add_phrases(router, to_kernel);
  TableReader::add_phrases(router, to_table_header);
  for (const BlockKind* kind : block_kinds) {
    for (const std::string_view phrase : kind->phrases) router.add(phrase, to_new_block);
  }
  return router;
}

/// What to do about a file that starts as a known format other than text, or "".
std::string_view binary_format_advice(std::string_view head) {
  constexpr std::pair<std::string_view, std::string_view> formats[] = {
      {Gunzip::magic, "is compressed twice; pipe it in, as in: zcat FILE | gpuaccept diagnose -"},
      {"\x28\xb5\x2f\xfd", "is compressed; pipe it in, as in: zstdcat FILE | gpuaccept diagnose -"},
      {"\xfd"
       "7zXZ",
       "is compressed; pipe it in, as in: xzcat FILE | gpuaccept diagnose -"},
      {"PK\x03\x04", "is a zip archive or a spreadsheet; unpack it, or save it as CSV"},
      {"\x89HDF", "is an HDF5 file; give results to 'gpuaccept judge'"},
      {"LPKSHHRH", "is a binary journal; pipe it in, as in: journalctl -k --file FILE | gpuaccept diagnose -"},
      {"\x7f"
       "ELF",
       "is a program or a core dump, not a log"},
  };
  for (const auto& [magic, advice] : formats) {
    if (head.starts_with(magic)) return advice;
  }
  return {};
}

/// `set -x` puts a "+" for each level of shells before the commands that it echoes.
bool is_trace_of_a_script(std::string_view text) {
  return text.starts_with('+') && begins(text.substr(leading(text, [](char c) { return c == '+'; }).size()), " ");
}

/// Whether a process printed this as it began. PyTorch's errors end with the same words, and RAS's report has them too.
bool is_banner_of_nccl(std::string_view text) { return begins(text, "NCCL version ") && !contains(text, " compiled "); }

/// Gives each line of a text that `carrier` held to `take`, with the carrier's number and label.
template <class Take>
void for_each_line(const Line& carrier, std::string_view text, PlainLabels& hosts, Take take) {
  for (; !text.empty(); text = after(text, "\n")) {
    Line inner = carrier;
    inner.text = before(text, "\n");
    if (inner.text.ends_with('\r')) inner.text.remove_suffix(1);
    inner.whole = inner.text;
    strip_prefixes(inner, hosts);
    take(inner);
  }
}

}  // namespace

Input::Input(Job& job, KernelReader& kernel, int file, std::optional<Since> since)
    : learnt_{job},
      kernel_(kernel),
      blank_line_{.file = file},
      since_(since),
      splitter_([this](std::string_view text, std::int64_t number) { unwrap(text, number); }),
      mpirun_xml_([this](const Line& carrier, std::string_view text) { read_from_xml(carrier, text); }),
      output_(job.names, job.ledger),
      log_(job.names, output_, job.nccl, file),
      launcher_(job, output_),
      own_output_(job),
      tables_(learnt_.gpus) {}

void Input::feed(std::string_view bytes) {
  if (first_bytes_.size() < Gunzip::magic.size()) {
    const std::size_t wanted = std::min(Gunzip::magic.size() - first_bytes_.size(), bytes.size());
    first_bytes_ += bytes.substr(0, wanted);
    if (first_bytes_.size() < Gunzip::magic.size()) return;
    if (first_bytes_ == Gunzip::magic) gunzip_.emplace();
    feed(first_bytes_);
    bytes.remove_prefix(wanted);
  }
  gunzip_ ? gunzip_->feed(bytes, [this](std::string_view text) { feed_unpacked(text); }) : feed_unpacked(bytes);
}

void Input::feed_unpacked(std::string_view bytes) {
  // The first bytes go alone, so that a file of another format is refused before it is searched.
  const std::size_t head = splitter_.head().size() < 8 ? std::min<std::size_t>(8, bytes.size()) : 0;
  splitter_.feed(bytes.substr(0, head));
  if (head > 0) {
    const std::string_view advice = binary_format_advice(splitter_.head());
    if (!advice.empty()) throw InputError(std::string(advice));
  }
  splitter_.feed(bytes.substr(head));
}

void Input::unwrap(std::string_view text, std::int64_t number) {
  // Copying a blank one is several times faster than zeroing a new one.
  Line line = blank_line_;
  line.text = line.whole = text;
  line.number = number;
  line.continues = last_was_long_ && number == last_number_;
  last_number_ = number;
  last_was_long_ = text.size() > longest_single_line_bytes;
  if (!line.continues) strip_prefixes(line, plain_labels_);
  if (!line.text.starts_with('{') || !envelope_.open(line.text)) {
    line.lacks_end = splitter_.line_lacks_end();
    if (since_) date(line, time_of_line(text, *since_));
    return read_unless_xml(line);
  }

  if (!envelope_.label.host.empty()) line.label.host = envelope_.label.host;
  line.label.kernel = envelope_.label.kernel;
  line.label.system_log = envelope_.label.system_log;
  if (since_) {
    date(line, envelope_.utc_seconds ? *envelope_.utc_seconds + since_->utc_offset
                                     : time_of_line(envelope_.written_time, *since_));
  }
  for_each_line(line, plain_text(envelope_.message, plain_), plain_labels_,
                [&](const Line& inner) { read_unless_xml(inner); });
}

void Input::read_unless_xml(const Line& line) {
  if (!line.text.starts_with('<') || !mpirun_xml_.read(line)) read(line);
}

void Input::read_from_xml(const Line& carrier, std::string_view text) {
  for_each_line(carrier, plain_text(text, xml_plain_), plain_labels_, [&](const Line& inner) { read(inner); });
}

void Input::date(Line& line, std::optional<std::int64_t> time) {
  line.too_old = time && since_ && *time < since_->time;
  old_lines_ += line.too_old ? 1 : 0;
  undated_lines_ += time ? 0 : 1;
  if (time && !line.too_old) job_ends_before_since_ = false;
}

void Input::read(const Line& line) {
  static const PhraseFinder router = make_router();
  if (trailing(line.text, is_blank).size() == line.text.size()) return;
  ++lines_;
  output_.hosts.note_label(line.label);
  std::uint64_t routes = router.find(line.text);
  const bool is_nccl_banner = (routes & to_nccl_banner) && is_banner_of_nccl(line.text);
  if ((routes & to_nccl) == 0 && !is_nccl_banner) output_.course.note_line_beside_nccl();
  if (is_trace_of_a_script(line.text) && line.text.size() < longest_single_line_bytes &&
      !contains(line.text, "NCCL WARN"))
    return;
  if (line.too_old) {
    constexpr std::uint64_t to_job = to_nccl | to_plain_fault | to_launcher | to_work | to_any_error;
    job_ends_before_since_ |= (routes & to_job) && !line.label.system_log && !has_kernel_stamp(line);
    // An old line may still tell that a link was up, or which device is a GPU.
    routes &= to_kernel | to_table_header;
  }
  if ((routes & to_own_output) || OwnOutputReader::shows_progress(line.text)) {
    if (own_output_.read(line)) return;
  }
  if (routes & to_completion) learnt_.job.nccl.count_completion();
  if (const Signature* work = (routes & to_work) ? JobCourse::work_in(line) : nullptr) {
    if (JobCourse::is_start(*work)) output_.note_start();
    output_.course.read_work(*work, line);
  }
  constexpr std::uint64_t to_faults = to_kernel | to_plain_fault | to_launcher;
  // A document may quote NCCL's last warning.
  if ((routes & to_nccl) && !line.text.starts_with('{')) {
    log_.read_nccl_line(line);
    if (!blocks_.empty()) {
      Line start = line;
      if (!line.continues) start.text = log_.before_nccl(line);
      if (!trim(start.text).empty()) read_in_blocks(start, false);
    }
    // A launcher's line may be glued to the end of a torn one.
    if ((routes & to_launcher) && launcher_.read(line)) return;
    if ((routes & (to_kernel | to_plain_fault)) == 0 || line.text.size() < longest_single_line_bytes) return;
  } else if (const bool may_open = (routes & to_new_block) || line.text.starts_with('{');
             (may_open || !blocks_.empty()) && !line.too_old) {
    if (read_in_blocks(line, may_open) && (routes & to_faults) == 0) return;
    if (routes & to_nccl) log_.read_nccl_line(line);
  }
  nccl_banner_ |= (routes & to_nccl_banner) != 0;
  if (is_nccl_banner && !line.too_old) {
    output_.note_start();
    output_.course.note_new_process(line);
  }
  bug_report_ |= (routes & to_bug_report) != 0;
  const bool kernels = (routes & to_kernel) && kernel_.read(line);
  // Within a table, the cost of looking for a stamp on each row buys nothing.
  kernel_lines_ = kernel_lines_ || kernels || line.label.kernel || (!tables_.saw_header() && has_kernel_stamp(line));
  if (routes & to_remote_shell) read_remote_shell(line, learnt_.summary);
  if (routes & (to_plain_fault | to_launcher | to_any_error)) read_job_line(line, routes);
  if ((routes & ~to_work) == 0 && is_programs_own(line)) output_.course.note_own_line(line);
  if (kernel_lines_) output_.course.note_report();
  if (!kernels) read_in_tables(line, routes);
}

bool Input::is_programs_own(const Line& line) const {
  if (line.too_old || line.continues || line.label.system_log || bug_report_) return false;
  // These start the rules of a table, XML, the fields of a report, and the frames of a stack trace.
  const char first = line.text.front();
  if (first == '+' || first == '|' || first == '<' || first == '\t' || begins(line.text, "  ") ||
      begins(line.text, "frame #"))
    return false;
  if (starts_like(line.text, "aaa aaa 89 99:99:99 ")) return false;  // `date`, or the top of nvidia-smi's table
  const bool may_be_row = is_digit(first) || begins(line.text, "GPU ");
  if (tables_.saw_header() && (may_be_row || contains(line.text, ","))) return false;
  return !kernel_lines_ || !has_kernel_stamp(line);
}

void Input::read_job_line(const Line& line, std::uint64_t routes) {
  const bool is_known_fault = (routes & to_plain_fault) && log_.read_plain_fault(line);
  const bool is_launchers = (routes & to_launcher) && launcher_.read(line);
  if ((routes & to_any_error) == 0 || is_known_fault || is_launchers) return;
  // A system's log holds the errors of every program, over months.
  const bool of_the_system = bug_report_ || has_kernel_stamp(line) || (line.label.system_log && !log_.recognised());
  if (!of_the_system) output_.course.read_error(line);
}

void Input::read_in_tables(const Line& line, std::uint64_t routes) {
  // A header that a spreadsheet has respelled is looked for only near the top.
  const bool may_be_header = (routes & to_table_header) || (lines_ <= 20 && !tables_.saw_header());
  if (may_be_header && tables_.read_header(line)) return output_.course.note_report();
  const bool may_be_row = (routes & ~(to_new_block | to_plain_fault | to_any_error)) == 0 && !line.too_old;
  if (!tables_.saw_header() || !may_be_row) return;
  try {
    tables_.read_row(line);
  } catch (const InputError& error) {
    note_damage(line, error);
  }
}

void Input::note_damage(const Line& line, const InputError& error) {
  if (first_damage_.empty()) first_damage_ = fmt::format("line {}: {}", line.number, error.what());
  if (++damaged_lines_ > most_damaged_lines) throw InputError(first_damage_);
}

bool Input::read_in_blocks(const Line& line, bool may_open) {
  if (!line.continues) {
    source_.clear();
    if (!line.label.host.empty() || !line.label.pod.empty()) source_.append(line.label.host).append(line.label.pod);
    if (line.label.task) source_.append(" ").append(std::to_string(*line.label.task));
  }
  // Most inputs have no labels, and the empty one sorts first.
  auto source =
      source_.empty() && !blocks_.empty() && blocks_.begin()->first.empty() ? blocks_.begin() : blocks_.find(source_);
  if (may_open && !line.continues) {
    const std::string_view text = trim(line.text);
    for (const BlockKind* kind : block_kinds) {
      const bool is_open = source != blocks_.end() && std::ranges::count(source->second, kind, &OpenBlock::kind) > 0;
      if (is_open || !kind->opens(text)) continue;
      if (source == blocks_.end()) source = blocks_.try_emplace(source_).first;
      if (blocks_.size() > most_block_sources)
        throw InputError(fmt::format("over {} hosts or tasks print tables at once", most_block_sources));
      source->second.push_back({kind, kind->make(learnt_, line)});
    }
  }
  if (source == blocks_.end()) return false;
  bool taken = false;
  for (OpenBlock& block : source->second) {
    try {
      taken |= block.reader->read(line);
    } catch (const InputError& error) {
      note_damage(line, error);
      // The rows of a table stand by themselves, but the rest of a document makes no sense.
      if (block.kind != &blocks::nccl_tests) block.reader->close();
    }
  }
  std::erase_if(source->second, [](const OpenBlock& block) { return !block.reader->is_open(); });
  if (source->second.empty()) blocks_.erase(source);
  if (taken) output_.course.note_report();
  return taken;
}

}  // namespace gpuaccept::logs
