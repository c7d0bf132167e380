// What an input comes to, once all its lines have been read.
#include <fmt/format.h>

#include "reporting/diagnosis/input.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::logs {

InputSummary Input::finish() {
  if (first_bytes_.size() < Gunzip::magic.size()) splitter_.feed(first_bytes_);
  splitter_.finish();
  mpirun_xml_.finish();
  InputSummary summary = summarize();
  const bool nothing_read = summary.kind == "text" || (summary.kind == "telemetry" && !summary.telemetry);
  const bool has_utf16_mark = begins(splitter_.head(), "\xff\xfe") || begins(splitter_.head(), "\xfe\xff");
  if (nothing_read && !has_utf16_mark && contains(splitter_.head(), std::string_view("\0", 1)))
    throw InputError("is not text. Text must be UTF-8, or start with a byte-order mark");
  // Ranks that share an output damage each other's tables, which is no mistake of the user's.
  const bool is_of_a_job = output_.course.is_of_a_job() || log_.recognised();
  if (!first_damage_.empty() && !is_of_a_job) throw InputError(first_damage_);
  return summary;
}

InputSummary Input::summarize() {
  if (summary_) return *summary_;
  for (const auto& [source, open] : blocks_) {
    for (const OpenBlock& block : open) block.reader->cut_off();
  }
  InputSummary& summary = learnt_.summary;
  if (TelemetryTable table = learnt_.gpus.table(); table.samples > 0) summary.telemetry = std::move(table);
  if (summary.telemetry) {
    for (const GpuSummary& gpu : summary.telemetry->gpus) learnt_.job.names.host(gpu.host);
  }
  settle_job();
  summary.kind = kind();
  std::tie(summary.unfinished, summary.advice) = gap();
  summary.says_nothing = summary.kind == "text" && summary.unfinished.empty() && summary.silent_hosts.empty();
  summary.has_kernel_lines = kernel_lines_;
  if (since_) {
    summary.note = fmt::format("--since left out {}, and kept {} without a date", counted(old_lines_, "line"),
                               grouped(static_cast<double>(undated_lines_)));
  }
  // A program that failed before its table has no figures.
  if (summary.kind != "nccl-tests" && summary.nccl_tests && summary.nccl_tests->rows == 0 &&
      summary.nccl_tests->wrong == 0)
    summary.nccl_tests.reset();
  return summary_.emplace(std::move(summary));
}

void Input::settle_job() {
  Job& job = learnt_.job;
  JobCourse& course = output_.course;
  InputSummary& summary = learnt_.summary;
  const bool tests_finished = summary.nccl_tests && summary.nccl_tests->rows > 0 && summary.unfinished.empty();
  if (own_output_.finished()) course.note_own_verdict(own_output_.verdict_line());
  if (tests_finished) course.note_end_of_nccl_tests(summary.nccl_tests->last_line_number);
  const JobEnd end = course.end();
  summary.job_end = course.last_known_end();
  const bool test_came_last = (own_output_.finished() || tests_finished) && course.last_words() > 0;
  if (end == JobEnd::finished || test_came_last)
    job.nccl.finished(blank_line_.file, course.last_words() > 0 ? course.last_words() : last_number_);
  if (end == JobEnd::failed || end == JobEnd::cancelled) job.nccl.ended_badly();
  job.nccl.worked_until(blank_line_.file, course.last_work());

  course.conclude(output_.faults);
  // A rank that printed the fault has died of it, so it was on the one host whose tasks failed. A further run may
  // have its ranks on other hosts.
  if (const Name host = launcher_.only_failed_host(); host != no_name && !course.follows_another_run()) {
    for (const Name culprit : output_.faults.culprits()) job.names.guess(culprit, host);
  }
  got_over_a_fault_ = output_.settle();
}

std::string Input::kind() const {
  const InputSummary& summary = learnt_.summary;
  if (summary.nccl_tests && summary.nccl_tests->rows > 0) return "nccl-tests";
  if (own_output_.recognised()) return "gpuaccept";
  if (log_.recognised() && !kernel_lines_) return "nccl";
  if (kernel_lines_) return "kernel";
  if (summary.nccl_tests) return "nccl-tests";
  if (!summary.kind.empty()) return summary.kind;
  if (tables_.saw_header()) return "telemetry";
  if (nccl_banner_) return "nccl";
  if (launcher_.recognised()) return "launcher";
  return output_.course.is_of_a_job() ? "job" : "text";
}

std::pair<std::string, std::string_view> Input::gap() const {
  constexpr std::string_view give_all = "A file that is cut short cannot show health. Give the whole of it, or rerun.";
  const InputSummary& summary = learnt_.summary;
  // Plain text passes nothing by itself, and may be the errors' file of a job whose end is in its other file.
  const bool needs_an_end = got_over_a_fault_ || (output_.course.shows_a_program() && summary.kind != "text");
  // A launcher also reports the exit code of this program's verdict, whose own lines say more.
  const std::string of_job = own_output_.failed() ? "" : output_.course.why_unfinished(needs_an_end);
  if (!of_job.empty() && summary.job_end == JobEnd::failed)
    return {of_job, "Mend the first error, and rerun. If it is not here, it may be in the job's other output file."};
  if (!first_damage_.empty()) return {printable(first_damage_), give_all};
  if (gunzip_ && gunzip_->is_cut_short()) return {"its gzip data is truncated", give_all};
  if (mpirun_xml_.is_cut_short()) return {"the XML of mpirun stops before its end", give_all};
  if (!summary.unfinished.empty()) return {summary.unfinished, give_all};
  if (summary.nccl_tests && summary.nccl_tests->rows == 0) return {"the table of nccl-tests has no row", give_all};
  if (const std::int64_t line = tables_.first_damaged_line())
    return {fmt::format("the row on line {} is truncated or does not fit its header", line), give_all};
  if (summary.kind == "telemetry" && tables_.saw_header() && !summary.telemetry)
    return {"it has the header of a telemetry table but no complete row", give_all};
  if (std::string why = own_output_.why_unfinished(); !why.empty()) return {why, give_all};
  if (job_ends_before_since_ && (log_.recognised() || output_.course.is_of_a_job()))
    return {"--since left out the last dated lines of its job", "Give this file without --since, or leave it out."};
  if (!of_job.empty()) {
    return {of_job,
            "Only a job that is seen to finish can pass. 'sacct -j JOB' tells how it ended. If its last words are in "
            "another file, join the two with cat."};
  }
  const Job& job = learnt_.job;
  if (job.names.overflowed() || job.nccl.overflowed())
    return {"it has more hosts or processes than can be followed", "Give the files of fewer hosts at a time."};
  return {};
}

}  // namespace gpuaccept::logs
