#include "reporting/diagnosis/input.hpp"

#include <fmt/format.h>

#include "reporting/text/input_error.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::size_t longest_single_line_bytes = 2048;  // anything longer is many lines glued together

/// Which readers a line may concern. One pass over the line finds out, and most lines concern none.
enum Route : std::uint64_t {
  to_nccl = 1,
  to_plain_fault = 2,
  to_launcher = 4,
  to_kernel = 8,
  to_nccl_tests = 16,
  to_table_header = 32,
  to_nccl_banner = 64,
};

PhraseFinder make_router() {
  PhraseFinder router;
  for (const std::string_view phrase : {"NCCL INFO", "NCCL WARN", "NCCL ERROR"}) router.add(phrase, to_nccl);
  router.add("NCCL version 2.", to_nccl_banner);
  for (const std::string_view phrase :
       {"srun: error: ", " CANCELLED AT ", "exited on signal", "exited with non-zero status", "ChildFailedError",
        "Traceback (most recent call last)", "Segmentation fault"}) {
    router.add(phrase, to_launcher);
  }
  add_plain_fault_phrases(router, to_plain_fault);
  KernelReader::add_phrases(router, to_kernel);
  NcclTestsReader::add_phrases(router, to_nccl_tests);
  TableReader::add_phrases(router, to_table_header);
  return router;
}

/// What to do about a file that starts as a known format other than text, or "".
std::string_view binary_format_advice(std::string_view head) {
  constexpr std::pair<std::string_view, std::string_view> formats[] = {
      {"\x1f\x8b", "is compressed; pipe it in, as in: zcat FILE | gpuaccept diagnose -"},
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

}  // namespace

Input::Input(Job& job, int file)
    : job_(job),
      file_(file),
      splitter_([this](std::string_view text, std::int64_t number) {
        read({text, number, file_});
      }),
      log_(job.names, job.ledger, job.nccl, file),
      tests_(job.names) {}

void Input::feed(std::string_view bytes) {
  // The first bytes go alone, so that a compressed file is refused before it is searched.
  const std::size_t head = splitter_.head().size() < 8 ? std::min<std::size_t>(8, bytes.size()) : 0;
  splitter_.feed(bytes.substr(0, head));
  if (head > 0) {
    const std::string_view advice = binary_format_advice(splitter_.head());
    if (!advice.empty()) throw InputError(std::string(advice));
  }
  splitter_.feed(bytes.substr(head));
}

InputSummary Input::finish() {
  splitter_.finish();
  if (tests_.saw_table() && !tests_.cut_short()) job_.nccl.finished(file_);
  InputSummary summary{.kind = kind(), .unfinished = why_unfinished(), .has_kernel_lines = kernel_lines_};
  if (tests_.saw_table() || summary.kind == "nccl-tests") summary.nccl_tests = tests_.table();
  if (TelemetryTable table = tables_.table(); table.samples > 0) summary.telemetry = std::move(table);
  if (summary.kind == "telemetry" && !summary.telemetry) {
    throw InputError("has the header of a telemetry table but no complete row");
  }
  return summary;
}

void Input::read(const Line& line) {
  static const PhraseFinder router = make_router();
  if (trim(line.text).empty()) return;
  const std::uint64_t routes = router.find(line.text);
  ++lines_;
  if (routes & to_nccl) {
    log_.read_nccl_line(line);
    if (tests_.in_table()) tests_.read_row(log_.before_nccl(line), line);
    if ((routes & (to_kernel | to_plain_fault)) == 0 || line.text.size() < longest_single_line_bytes) return;
  }
  nccl_banner_ |= (routes & to_nccl_banner) != 0;
  const bool kernels = (routes & to_kernel) && job_.kernel.read(line);
  // Within a table, the cost of looking for a stamp on each row buys nothing.
  kernel_lines_ = kernel_lines_ || kernels || (!tables_.saw_header() && has_kernel_stamp(line.text));
  if (routes & to_plain_fault) log_.read_plain_fault(line);
  if (routes & to_launcher) log_.read_launcher_line(line);
  if (routes & to_nccl_tests) tests_.read_comment(line);
  // A header that a spreadsheet has respelled is looked for only near the top.
  const bool may_be_header = (routes & to_table_header) || (lines_ <= 20 && !tables_.saw_header());
  if (kernels || (may_be_header && tables_.read_header(line))) return;
  if (tests_.in_table()) {
    tests_.read_row(line.text, line);
  } else if (tables_.saw_header() && routes == 0) {
    tables_.read_row(line);
  }
}

std::string Input::kind() const {
  if (tests_.saw_table()) return "nccl-tests";
  if (log_.recognised() && !kernel_lines_) return "nccl";
  if (kernel_lines_) return "kernel";
  if (tests_.saw_banner()) return "nccl-tests";
  if (tables_.saw_header()) return "telemetry";
  if (nccl_banner_) return "nccl";
  if (lines_ == 0) throw InputError("is empty");
  throw InputError(
      "is not an NCCL log, a kernel log, nccl-tests output, or a table of nvidia-smi or dcgmi with its header");
}

std::string Input::why_unfinished() const {
  if (tests_.cut_short()) return "nccl-tests stopped before its last line, so the run died or the file is truncated";
  if (tests_.saw_table() && tests_.table().rows == 0) return "the table of nccl-tests has no row";
  if (const std::int64_t line = tables_.first_damaged_line()) {
    return fmt::format("the row on line {} is truncated or does not fit its header", line);
  }
  // A system log holds the crashes of any program.
  if (!log_.bad_end().empty() && (log_.recognised() || !kernel_lines_)) {
    return fmt::format("the job did not end well: {}", log_.bad_end());
  }
  if (job_.names.overflowed() || job_.nccl.overflowed()) return "it has more hosts or processes than can be followed";
  return {};
}

}  // namespace gpuaccept::logs
