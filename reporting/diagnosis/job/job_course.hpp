#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/diagnosis/job/loose_ends.hpp"
#include "reporting/diagnosis/ledger.hpp"
#include "reporting/diagnosis/phrase_finder.hpp"
#include "reporting/diagnosis/signature_table.hpp"

namespace gpuaccept::logs {

/// Whether a finding is of an RDMA transfer that got no answer. A peer that has exited gives none either.
bool is_failed_transfer(std::string_view id);
/// Whether a finding is of an error that is returned to the program, which may catch it and try again.
bool may_be_caught(std::string_view id);

/// Follows one run of the job that printed an input: when it worked, what went wrong first, and how it ended. Each
/// fault of that run is then judged by what came after it.
class JobCourse {
 public:
  explicit JobCourse(Names& names) : names_(&names) {}

  /// Adds the phrases by which a program shows its work or its end, and those of an error of any kind.
  static void add_work_phrases(PhraseFinder& finder, std::uint64_t tag);
  static void add_error_phrases(PhraseFinder& finder, std::uint64_t tag);
  /// The signature of a line that shows a job's start, its work or its end; or null.
  static const Signature* work_in(const Line& line);
  static bool is_start(const Signature& work);
  void read_work(const Signature& work, const Line& line);
  /// For a line that no signature explains.
  void read_error(const Line& line);

  /// NCCL opened a communicator.
  void note_nccl_started(std::string_view message, const Line& line);
  /// NCCL closed one, in order or not.
  void note_nccl_closed() { open_communicators_ = std::max<std::int64_t>(0, open_communicators_ - 1); }
  /// NCCL closed one in order.
  void note_clean_exit(const Line& line);
  /// A process began to use NCCL. After a program's last words, it is one of a further job.
  void note_new_process(const Line& line);
  /// As `note_new_process`, but surer: NCCL may also print its version much later, for a further communicator.
  void note_bootstrap(const Line& line);
  /// The input has text that NCCL did not print, so it is more than NCCL's own log.
  void note_line_beside_nccl() { has_more_than_nccl_ = true; }
  /// The program printed a line that no reader knows.
  void note_own_line(const Line& line);
  /// A tool or the kernel printed a line of its report.
  void note_report() { loose_ends_.note_report(); }
  // Call these two once every line has been read. A script often runs a test before or after its training, and the
  // test's end is then not the job's.
  void note_end_of_nccl_tests(std::int64_t line_number);
  /// gpuaccept passed. It trains too, so the steps before its verdict are taken as its own.
  void note_own_verdict(std::int64_t line_number);
  /// Some library reported a fault, so an exception that follows is not the first cause.
  void note_fault(const Meaning& fault, const Line& line);
  /// A call failed, or an exception was raised. The program may still catch it.
  void note_failed_call(const Line& line);
  /// A process surely died.
  void note_failure(const Line& line);
  void note_cancellation(const Line& line);

  JobEnd end() const;
  /// Whether a process surely died, or the job was cancelled.
  bool is_over() const { return failure_ || cancellation_; }
  /// The course of a run that starts once this one is over.
  JobCourse further_run() const;
  bool follows_another_run() const { return earlier_end_ != JobEnd::unknown; }
  /// As `end`, but where this run does not say, it is how the run before it ended.
  JobEnd last_known_end() const { return end() == JobEnd::unknown ? earlier_end_ : end(); }
  /// Whether any line showed that a job printed this input.
  bool is_of_a_job() const {
    return last_training() > 0 || finish_ > 0 || is_over() || failed_call_ || follows_another_run();
  }
  /// Whether any line showed that a program began, which should then be seen to end.
  bool shows_a_program() const;
  bool started_nccl() const { return last_nccl_start_ > 0; }
  bool has_own_lines() const { return last_own_line_ > 0; }
  bool was_cancelled() const { return static_cast<bool>(cancellation_); }
  /// The last line that shows a step of training in any run, or 0.
  std::int64_t last_work() const { return std::max(last_work_, earlier_work_); }

  /// The line on which the last program said that it was done, or 0. A failure may still follow.
  std::int64_t last_words() const { return finish_; }

  /// Adds the program's own exception to the job's faults, if it had one that nothing earlier explains.
  void conclude(Ledger& faults) const;
  /// Whether the job got over a fault that it printed between these lines.
  bool survived(const Meaning& fault, std::int64_t first_line, std::int64_t last_line) const;
  /// Why the input cannot show a healthy job, or "". `needs_an_end` is whether something other than training shows that
  /// a job was at work.
  std::string why_unfinished(bool needs_an_end) const;

 private:
  struct Mark {
    std::string text;
    std::int64_t number = 0;
    int file = 0;
    Name origin = no_name;

    explicit operator bool() const { return number != 0; }
  };

  /// Keeps the first line since the job last worked. An earlier one did not stop it.
  void keep_first(Mark& mark, const Line& line);
  bool read_exception(const Line& line);
  bool has_finished() const;
  /// Whether the last program said that it was done.
  bool ends_with_last_words() const { return finish_ > 0 && !has_further_job(); }
  bool ends_with_test() const { return finish_ > 0 && finish_ == std::max(end_of_nccl_tests_, own_verdict_); }
  /// Whether NCCL's own log may have been put after the output of a job that finished.
  bool may_end_with_joined_log() const;
  /// For a run that has finished.
  std::string why_its_end_is_in_doubt() const;
  /// Whether the only end is a test's, and some program began after it.
  bool has_program_after_test() const;
  /// Whether a further job began after the last words of a program.
  bool has_further_job() const { return finish_ > 0 && last_new_process_ > std::max(finish_, end_of_nccl_tests_); }
  /// Whether the program printed anything after this line that is no part of an error's report.
  bool went_on_after(std::int64_t line_number) const { return last_own_line_ > line_number; }
  /// Whether the job was cancelled for a reason that may lie in the job itself, as a hang does.
  bool was_given_up() const;
  /// A run starts, though the one before it was not seen to end.
  void note_restart(const Line& line);
  std::string why_this_run_is_unfinished(bool needs_an_end) const;
  std::int64_t last_training() const { return std::max(last_start_, last_work_); }
  /// It may be empty.
  const Mark& first_error() const;
  /// Whether nothing shows that the job went on after this line.
  bool is_last_word(const Mark& mark) const;

  Names* names_;
  LooseEnds loose_ends_;
  std::int64_t last_launch_ = 0;  ///< of a start that a run prints only once
  std::int64_t last_start_ = 0;
  std::int64_t last_work_ = 0;
  std::int64_t last_nccl_start_ = 0;
  std::int64_t first_new_process_ = 0;
  std::int64_t last_new_process_ = 0;
  std::int64_t end_of_nccl_tests_ = 0;
  std::int64_t last_clean_exit_ = 0;
  std::int64_t last_fault_ = 0;
  std::int64_t last_failed_call_ = 0;
  std::int64_t finish_ = 0;  ///< 0 again once a further run starts
  std::int64_t ignored_traceback_until_ = 0;
  std::int64_t own_verdict_ = 0;
  std::int64_t last_sign_of_a_program_ = 0;
  std::int64_t last_own_line_ = 0;
  std::int64_t open_communicators_ = 0;
  std::int64_t restart_ = 0;  ///< the first line that `note_restart` was given
  bool has_more_than_nccl_ = false;
  bool has_direct_fault_ = false;
  bool in_traceback_ = false;
  bool traceback_is_ignored_ = false;
  Mark error_;  ///< of any kind
  Mark fault_;  ///< that a signature explains
  Mark exception_;
  Mark failed_call_;
  Mark failure_;
  Mark cancellation_;

  // Of the runs before this one.
  JobEnd earlier_end_ = JobEnd::unknown;  ///< the latest one's
  std::string earlier_gap_;               ///< the first one's
  std::int64_t earlier_work_ = 0;
  std::int64_t last_line_of_earlier_runs_ = 0;
};

}  // namespace gpuaccept::logs
