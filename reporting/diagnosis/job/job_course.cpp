#include "reporting/diagnosis/job/job_course.hpp"

namespace gpuaccept::logs {
namespace {

// In these tables the id says what a wording shows of the job. The first that matches wins.
constexpr Meaning job_starts{"starts"};
constexpr Meaning job_is_launched{"launched"};  // a start that a run prints only once
constexpr Meaning job_finishes{"finishes"};
constexpr Meaning job_is_stopped{"stopped"};
constexpr Meaning job_works{"works"};
constexpr Meaning job_takes_step{"step"};  // work that does not follow the last words, as an evaluation may
constexpr Meaning reports_loss{"loss"};    // only with a number after it

constexpr Signature work_wordings[] = {
    {"[after training is done]", job_finishes},  // Megatron
    {"[exiting program after receiving SIG", job_is_stopped},
    {"[exiting program a", job_finishes},
    {"\"run_stop\"", job_finishes, "\"success\""},  // MLPerf
    {"`Trainer.fit` stopped: ", job_finishes},      // Lightning
    {"'train_runtime': ", job_finishes},            // Hugging Face
    {"INFO - Training completed", job_finishes},    // torchtitan; a script echoes the bare words after a crash too
    {" 0 tests completed and failed residual", job_finishes},  // HPL
    {"[after megatron is initialized]", job_is_launched},
    {"[before the start of training step]", job_starts},
    {"\"run_start\"", job_starts},
    {"***** Running training", job_starts},
    {"elapsed time per iteration", job_takes_step},
    {"\"eval_accuracy\"", job_works},
    {"\"block_stop\"", job_works},
    {"\"epoch_stop\"", job_works},
    {"train_step_timing", job_takes_step},  // NeMo
    {" loss ", reports_loss},
    {" Loss ", reports_loss},
    {" loss:", reports_loss},
    {" loss=", reports_loss},
    {"_loss:", reports_loss},
    {"_loss=", reports_loss},
    {"loss: ", reports_loss},
    {"Loss: ", reports_loss},
    {"loss': ", reports_loss},
    {"loss\": ", reports_loss},
};

/// A line with a loss is a step of training if it has one of the first words and none of the second.
constexpr std::string_view words_of_a_step[] = {"step", "Step", "epoch", "Epoch", "iter", "Iter"};
constexpr std::string_view words_of_a_summary[] = {"val",  "Val",   "test",  "Test", "best",
                                                   "Best", "final", "Final", "100%", "wandb: "};

constexpr Meaning traceback_starts{"traceback"};
constexpr Meaning traceback_is_harmless{"ignored"};
constexpr Meaning process_died{"died"};
constexpr Meaning named_signal{"signal"};  // only alone on its line, as sh prints it
constexpr Meaning some_error{"error"};
constexpr Meaning program_runs{"program"};
constexpr Meaning empty_progress_bar{"bar"};

constexpr Signature error_wordings[] = {
    {"Exception ignored ", traceback_is_harmless},
    {"--- Logging error ---", traceback_is_harmless},
    {"Error in atexit.", traceback_is_harmless},
    {"Traceback (most recent call last)", traceback_starts},
    {"Segmentation fault", process_died},
    {"(core dumped)", process_died},
    {"terminate called ", process_died},
    {"*** Check failure stack trace: ***", process_died},  // Abseil and glog, after any fatal message
    {": F external/", process_died},                       // XLA in JAX
    {": F tensorflow/", process_died},
    {" Killed  ", process_died, ": line "},  // bash
    {"PBS: job killed: ", process_died},
    {"Exited with exit code ", process_died},  // LSF
    {"Exited with signal termination", process_died},
    {"...... FAILED", process_died, "||Ax-b||"},  // HPL
    {"\"aborted\"", some_error, "\"run_stop\""},  // MLPerf
    {"Error: ", some_error},
    {"error: ", some_error},
    {"ERROR:", some_error},
    {"ERROR ", some_error},
    {"[ERROR", some_error},
    {"Exception: ", some_error},
    {"AssertionError", some_error},
    {"NotImplementedError", some_error},
    {"KeyboardInterrupt", some_error},
    {"FATAL:", some_error},
    {"FATAL ", some_error},
    {"Fatal error", some_error},
    {"Check failed: ", some_error},
    {"command not found", some_error},
    {"No such file or directory", some_error},
    {"Permission denied", some_error},
    {"No space left on device", some_error},
    {"Disk quota exceeded", some_error},
    {"Killed", named_signal},
    {"Aborted", named_signal},
    {"Bus error", named_signal},
    // No tool that reports on a host prints these.
    {"UserWarning: ", program_runs},
    {"FutureWarning: ", program_runs},
    {"DeprecationWarning: ", program_runs},
    {"torch.distributed", program_runs},
    {"torch/distributed/", program_runs},
    {"import torch", program_runs},
    {"?it/s]", empty_progress_bar},  // tqdm
    {"wandb: ", program_runs},
    {":::MLLOG", program_runs},
};

/// An exception with one of these only tells that another process has ended.
constexpr std::string_view words_of_a_bystander[] = {
    "ChildFailedError",    "SignalException", "ProcessExitedException", "ProcessRaisedException",
    "CalledProcessError",  "BrokenPipeError", "ConnectionResetError",   "KeyboardInterrupt",
    "is killed by signal", ": Caught ",       "exited unexpectedly"};

constexpr std::string_view words_of_a_warning[] = {"WARN", "Warning", "warning", "INFO", "[W", ": W ", ": I "};

/// What Python, PyTorch and their libraries print around an error, or as a process ends.
constexpr std::string_view words_of_a_dying_process[] = {"CUDA kernel errors might be",
                                                         "For debugging consider",
                                                         "Compile with `TORCH_USE_CUDA_DSA`",
                                                         "Search for `cuda",
                                                         "Exception raised from ",
                                                         "During handling of the above exception",
                                                         "The above exception was the direct cause",
                                                         "Last error:"};

const SignatureTable& work_table() {
  static const SignatureTable table{work_wordings};
  return table;
}

const SignatureTable& error_table() {
  static const SignatureTable table{error_wordings};
  return table;
}

/// "loss: 6.91" is a step's, where "aux_loss: 1" is more likely a setting.
bool starts_with_fraction(std::string_view text) {
  text.remove_prefix(leading(text, [](char c) { return is_blank(c) || c == '=' || c == ':' || c == '\''; }).size());
  const std::size_t digits = leading(text, is_digit).size();
  return digits > 0 && starts_like(text.substr(digits), ".999");
}

/// "iteration 30/ 30". Megatron prints it and its last words from different ranks, so either may come first.
bool is_last_iteration(std::string_view text) {
  const std::string_view count = trim(after(text, "iteration "));
  const std::optional<int> iteration = leading_integer(count);
  return iteration && iteration == leading_integer(trim(after(count, "/")));
}

/// "torch.distributed.DistError: ..." or "AssertionError"
bool names_an_exception(std::string_view text) {
  const std::string_view type = leading(text, is_host_character);
  const bool stands_first = type.size() == text.size() || text[type.size()] == ':';
  return stands_first && (type.ends_with("Error") || type.ends_with("Exception") || type.ends_with("Interrupt"));
}

}  // namespace

void JobCourse::add_work_phrases(PhraseFinder& finder, std::uint64_t tag) { work_table().add_phrases(finder, tag); }

void JobCourse::add_error_phrases(PhraseFinder& finder, std::uint64_t tag) {
  error_table().add_phrases(finder, tag);
  LooseEnds::add_phrases(finder, tag);
}

const Signature* JobCourse::work_in(const Line& line) { return work_table().match(line.text); }

bool JobCourse::is_start(const Signature& work) {
  return work.fault.id == job_starts.id || work.fault.id == job_is_launched.id;
}

void JobCourse::read_work(const Signature& work, const Line& line) {
  const std::string_view event = work.fault.id;
  if (is_start(work)) {
    const bool trained = last_start_ > 0 && last_work_ > last_start_;
    const bool is_launched_again = event == job_is_launched.id && last_launch_ > 0;
    if ((trained || is_launched_again) && !has_finished() && finish_ == 0) note_restart(line);
    if (event == job_is_launched.id) last_launch_ = line.number;
    last_start_ = line.number;
    finish_ = 0;
  } else if (event == job_finishes.id) {
    finish_ = line.number;
    last_launch_ = 0;
    open_communicators_ = 0;  // many programs leave theirs open
  } else if (event == job_is_stopped.id) {
    note_cancellation(line);
  } else if (event == job_works.id) {
    last_work_ = line.number;
  } else if (event == job_takes_step.id) {
    last_work_ = line.number;
    if (finish_ == 0 || !is_last_iteration(line.text)) loose_ends_.note_step(line);
  } else if (starts_with_fraction(after(line.text, work.phrase))) {
    last_work_ = line.number;
    if (finish_ > 0 && contains_any(line.text, words_of_a_summary)) return;
    // Most programs do not announce a further run, so only its steps show it.
    if (finish_ > 0 && contains_any(line.text, words_of_a_step)) finish_ = 0;
    loose_ends_.note_step(line);
  }
}

void JobCourse::note_nccl_started(std::string_view message, const Line& line) {
  loose_ends_.note_rank_started(message, line);
  last_nccl_start_ = line.number;
  ++open_communicators_;
}

void JobCourse::note_clean_exit(const Line& line) {
  last_clean_exit_ = line.number;
  note_nccl_closed();
}

void JobCourse::note_new_process(const Line& line) {
  const bool trained = last_work_ > last_new_process_;
  const bool raised = last_nccl_start_ > 0 && is_last_word(failed_call_) && failed_call_.number > last_nccl_start_;
  if ((trained || raised) && !has_finished()) note_restart(line);
  if (first_new_process_ == 0) first_new_process_ = line.number;
  last_new_process_ = line.number;
}

void JobCourse::note_bootstrap(const Line& line) {
  loose_ends_.note_new_process(has_finished());
  note_new_process(line);
}

void JobCourse::note_restart(const Line& line) {
  if (restart_ == 0) restart_ = line.number;
}

void JobCourse::note_own_line(const Line& line) {
  // Only the lines after an error are worth a search.
  const bool follows_an_error = last_own_line_ < std::max(last_fault_, last_failed_call_);
  if (follows_an_error &&
      (contains_any(line.text, words_of_a_dying_process) || contains_any(line.text, words_of_a_warning)))
    return;
  last_own_line_ = line.number;
  loose_ends_.read_own_line(line);
}

JobCourse JobCourse::further_run() const {
  JobCourse next(*names_);
  next.earlier_end_ = end();
  next.earlier_gap_ = follows_another_run() ? earlier_gap_ : why_unfinished(true);
  next.earlier_work_ = last_work();
  next.last_line_of_earlier_runs_ = std::max(failure_.number, cancellation_.number);
  return next;
}

void JobCourse::note_end_of_nccl_tests(std::int64_t line_number) {
  if (line_number < last_line_of_earlier_runs_) return;
  end_of_nccl_tests_ = line_number;
  if (last_training() == 0) {
    finish_ = std::max(finish_, line_number);
  } else if (line_number > last_training()) {
    last_clean_exit_ = 0;  // it was that of nccl-tests
  }
}

void JobCourse::note_own_verdict(std::int64_t line_number) {
  if (line_number < std::max(last_training(), last_line_of_earlier_runs_)) return;
  finish_ = std::max(finish_, line_number);
  own_verdict_ = line_number;
  if (restart_ < line_number) restart_ = 0;
}

void JobCourse::read_error(const Line& line) {
  loose_ends_.read_bad_sign(line);
  const Signature* signature = error_table().match(line.text);
  if (signature == nullptr) return;
  const std::string_view event = signature->fault.id;
  if (event == traceback_is_harmless.id) {
    ignored_traceback_until_ = line.number + 2;
  } else if (event == traceback_starts.id) {
    in_traceback_ = true;
    traceback_is_ignored_ = line.number <= ignored_traceback_until_;
    if (traceback_is_ignored_) return;
    note_failed_call(line);
    loose_ends_.note_traceback(line);
  } else if (event == process_died.id) {
    note_failure(line);
  } else if (event == named_signal.id) {
    if (trim(line.text) == signature->phrase) note_failure(line);
  } else if (event == program_runs.id || event == empty_progress_bar.id) {
    last_sign_of_a_program_ = line.number;
    if (event == empty_progress_bar.id) loose_ends_.note_work_begun(line);
  } else if (!read_exception(line) && !contains_any(before(line.text, signature->phrase), words_of_a_warning)) {
    if (error_.number < last_nccl_start_ && !failure_) error_ = {};
    keep_first(error_, line);
  }
}

bool JobCourse::read_exception(const Line& line) {
  if (!in_traceback_) return false;
  // The source lines of a traceback are indented further than any launcher indents.
  if (begins(line.text, "    ")) return true;
  if (!names_an_exception(trim(line.text))) return false;
  if (traceback_is_ignored_) return true;
  // A line of the traceback may have looked like an error.
  if (error_.number >= failed_call_.number && !names_an_exception(error_.text)) error_ = {};
  keep_first(error_, line);
  const bool has_earlier_cause = last_fault_ > last_work_ || was_cancelled();
  if (!has_earlier_cause && !contains_any(line.text, words_of_a_bystander)) keep_first(exception_, line);
  return true;
}

void JobCourse::keep_first(Mark& mark, const Line& line) {
  if (mark && (is_over() || is_last_word(mark))) return;
  mark = {printable(trim(line.text.substr(0, 400))), line.number, line.file, names_->origin_of(line)};
}

void JobCourse::note_fault(const Meaning& fault, const Line& line) {
  last_fault_ = line.number;
  keep_first(fault_, line);
  has_direct_fault_ |= fault.weight == Weight::direct || fault.id == "ucx.error";
}

void JobCourse::note_failed_call(const Line& line) {
  if (was_cancelled()) return;
  last_failed_call_ = line.number;
  keep_first(failed_call_, line);
}

void JobCourse::note_failure(const Line& line) {
  if (!is_over()) keep_first(failure_, line);
}

void JobCourse::note_cancellation(const Line& line) {
  if (!cancellation_) keep_first(cancellation_, line);
}

}  // namespace gpuaccept::logs
