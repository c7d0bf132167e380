// How a run ended, and which of its faults it got over.
#include <fmt/format.h>

#include "reporting/diagnosis/job/job_course.hpp"

namespace gpuaccept::logs {
namespace {

constexpr Meaning own_exception{"job.exception"};

}  // namespace

bool may_be_caught(std::string_view id) { return begins(id, "cuda.") || id == "ucx.error" || id == own_exception.id; }

bool is_failed_transfer(std::string_view id) {
  return id == "nccl.ib_completion_error" || id == "nccl.ofi_transfer_error" || id == "ucx.transfer_error";
}

bool JobCourse::is_last_word(const Mark& mark) const { return mark && mark.number > std::max(last_work_, finish_); }

bool JobCourse::was_given_up() const { return cancellation_ && !contains(cancellation_.text, "DUE TO PREEMPTION"); }

bool JobCourse::shows_a_program() const {
  // NCCL's own log has no end to show, but the output of a job has.
  const bool used_nccl = last_nccl_start_ > 0 || last_new_process_ > 0;
  return last_sign_of_a_program_ > 0 || loose_ends_.shows_a_program() || (used_nccl && has_more_than_nccl_);
}

/// Programs also close their communicators after an error, and between the phases of their work.
bool JobCourse::has_finished() const {
  const bool left_in_order =
      open_communicators_ == 0 && last_clean_exit_ > std::max({last_training(), last_nccl_start_, last_new_process_});
  return ends_with_last_words() || (left_in_order && !failed_call_ && !error_ && !has_direct_fault_);
}

bool JobCourse::has_program_after_test() const {
  return ends_with_test() && last_sign_of_a_program_ > finish_ && last_nccl_start_ < finish_;
}

bool JobCourse::may_end_with_joined_log() const {
  const std::int64_t last_output = std::max({finish_, last_own_line_, last_sign_of_a_program_, last_failed_call_});
  return finish_ > 0 && !ends_with_test() && !is_over() && first_new_process_ > last_output;
}

JobEnd JobCourse::end() const {
  const bool outlived_call = !cancellation_ && went_on_after(last_failed_call_);
  if (failure_ || (is_last_word(failed_call_) && !outlived_call)) return JobEnd::failed;
  if (cancellation_) return JobEnd::cancelled;
  return has_finished() && last_failed_call_ <= finish_ ? JobEnd::finished : JobEnd::unknown;
}

void JobCourse::conclude(Ledger& faults) const {
  if (!exception_) return;
  // Python also prints the exceptions of its threads and helpers, so only a launcher's word shows that one was fatal.
  Meaning fault = own_exception;
  fault.fails = failure_ && exception_.number > finish_;
  const bool job_ended_of_something_else = last_work_ > exception_.number && last_fault_ > last_work_;
  if (job_ended_of_something_else) fault.weight = Weight::survived;
  faults.add({fault, exception_.origin}, {exception_.text, exception_.number, exception_.file});
}

bool JobCourse::survived(const Meaning& fault, std::int64_t first_line, std::int64_t last_line) const {
  const bool tells_of_hardware = fault.id == "gpu.lost" || fault.id == "ecc.uncorrected" || fault.id == "nvlink.error";
  if (tells_of_hardware) return false;
  if (end() == JobEnd::finished) return true;
  if (has_further_job() && last_line < finish_) return true;
  const bool is_minor = fault.weight >= Weight::consequence;
  if (may_end_with_joined_log() && (is_minor || is_failed_transfer(fault.id))) return true;
  const bool is_of_further_job = has_further_job() && last_line > last_new_process_;
  const bool came_at_exit = finish_ > 0 && first_line > finish_ && last_nccl_start_ < finish_ && !is_of_further_job;
  if (came_at_exit && (is_minor || fault.id == "job.crashed")) return true;
  const bool shows_further_work = loose_ends_.last_step() > finish_ || loose_ends_.has_open_work_after(finish_);
  if (came_at_exit && is_failed_transfer(fault.id) && !shows_further_work) return true;
  if (failure_) return false;
  if (cancellation_ && first_line > cancellation_.number) return is_minor || is_failed_transfer(fault.id);
  // Where a job's two streams were joined, an error that it caught follows its last words.
  if (came_at_exit && !ends_with_test() && may_be_caught(fault.id) && !shows_further_work) return true;
  // Any other direct fault is excused only by the job's finishing.
  if (last_line < std::max(last_work_, finish_)) return is_minor || may_be_caught(fault.id);
  if (was_given_up()) return false;
  // Where a job's two streams were joined, its start follows its cancellation, and what the kill caused follows that.
  if (is_minor && earlier_end_ == JobEnd::cancelled && end() == JobEnd::unknown) return true;
  // These are returned to the program, which may carry on. Unless it is seen to die, they neither fail nor pass.
  if (fault.id == "ucx.error") return last_own_line_ > 0 && !failed_call_;
  if ((fault.id == "cuda.out_of_memory" || fault.id == "cuda.error") && went_on_after(last_fault_)) return true;
  if (cancellation_) return false;
  // After training, and with no call that failed, it may be no more than the noise of processes that exit.
  return is_minor && last_work_ > 0 && !failed_call_ && !is_of_further_job;
}

const JobCourse::Mark& JobCourse::first_error() const {
  if (exception_) return exception_;
  if (fault_ && (!error_ || fault_.number < error_.number)) return fault_;
  return error_ ? error_ : failed_call_;
}

std::string JobCourse::why_unfinished(bool needs_an_end) const {
  std::string why = why_this_run_is_unfinished(needs_an_end);
  if (end() == JobEnd::failed || end() == JobEnd::cancelled) return why;
  if (follows_another_run()) return "it holds several runs, and in the first, " + earlier_gap_;
  if (restart_ == 0 || !why.empty()) return why;
  return fmt::format("a further run starts on line {}, and it does not show how the one before that ended", restart_);
}

std::string JobCourse::why_its_end_is_in_doubt() const {
  if (has_program_after_test()) return "a program follows its test, and it does not show how that program ended";
  const std::int64_t last_output = std::max(last_own_line_, last_sign_of_a_program_);
  const bool has_only_closed_nccl = !ends_with_last_words();
  // A further run that follows the last words may end by closing its communicators.
  const bool closed_nccl_last = has_only_closed_nccl || (open_communicators_ == 0 && last_nccl_start_ > finish_);
  const std::int64_t ending = closed_nccl_last ? std::max(finish_, last_clean_exit_) : finish_;
  std::string why = loose_ends_.why_in_doubt({ending, std::max(end_of_nccl_tests_, own_verdict_), last_work_});
  if (!why.empty() || !has_only_closed_nccl || last_output < ending) return why;
  return fmt::format("it goes on after NCCL closed on line {}, and does not show how it ended", ending);
}

std::string JobCourse::why_this_run_is_unfinished(bool needs_an_end) const {
  const auto quoted = [](const Mark& mark) { return fmt::format("line {}: {}", mark.number, mark.text); };
  const Mark& cause = first_error();
  const bool has_open_error = is_last_word(error_) && error_.number > last_nccl_start_;
  switch (end()) {
    case JobEnd::failed:
      if (!cause || (failure_ && cause.number >= failure_.number)) return "the job failed; " + quoted(failure_);
      return fmt::format("the job failed. Its first error is on {}{}", quoted(cause),
                         failure_ ? "; and it ended with " + quoted(failure_) : "");
    case JobEnd::cancelled:
      return "the job was cancelled; " + quoted(cancellation_);
    case JobEnd::finished:
      if (has_open_error) return "an error follows the end of the job's work; " + quoted(error_);
      return why_its_end_is_in_doubt();
    case JobEnd::unknown:
      break;
  }
  if (failed_call_ || has_open_error) return "it does not show that the job got over the error on " + quoted(cause);
  return last_training() > 0 || needs_an_end ? "it shows a job at work, but not how that job ended" : "";
}

}  // namespace gpuaccept::logs
