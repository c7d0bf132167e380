#include <algorithm>

#include <boost/algorithm/string/erase.hpp>
#include <fmt/format.h>

#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/diagnosis/input.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept {
namespace {

/// Runs `action`, and names the file in its errors.
template <class Action>
void naming_the_file(const std::string& file, Action action) {
  try {
    action();
  } catch (const InputError& error) {
    const std::string_view cause = error.what();
    throw InputError(fmt::format("{}{} {}", file, cause.starts_with("line ") ? "," : "", cause));
  }
}

bool shows_a_finished_job(const InputSummary& input) { return input.job_end == JobEnd::finished && !input.nccl_tests; }

constexpr std::string_view peer_may_have_ended = "it does not show whether its peer had died, or had only ended first";

/// The finding may be of a sound job, or as well of a process that died. So it neither fails nor passes.
void doubt(Finding& finding, std::vector<InputSummary>& inputs, std::string_view why) {
  finding.fails = false;
  for (InputSummary& input : inputs) {
    if (input.file != finding.file || input.job_end != JobEnd::unknown || !input.unfinished.empty()) continue;
    input.unfinished = why;
    input.advice = "If the files are of one job, join them with cat, with this one first.";
  }
}

/// A job's last words or its cancellation may be in one file, and the connections that its exit closed in another.
void doubt_closed_connections(Diagnosis& diagnosis) {
  const auto closed_its_connections = [](const InputSummary& input) {
    return input.job_end == JobEnd::cancelled || shows_a_finished_job(input);
  };
  const auto closed = std::ranges::find(diagnosis.findings, "nccl.peer_closed", &Finding::id);
  if (closed == diagnosis.findings.end() || !closed->fails) return;
  // A file that shows both the closed connection and the job's end has already been judged by their order.
  const auto shows_it_was_fatal = [&](const InputSummary& input) {
    return input.job_end == JobEnd::failed || (input.job_end == JobEnd::cancelled && input.file == closed->file);
  };
  if (std::ranges::none_of(diagnosis.inputs, closed_its_connections)) return;
  if (std::ranges::none_of(diagnosis.inputs, shows_it_was_fatal)) doubt(*closed, diagnosis.inputs, peer_may_have_ended);
}

/// For files that show no run but those that finished. A job is also cancelled when such a transfer has hung it.
void doubt_failed_transfers(Diagnosis& diagnosis) {
  if (std::ranges::none_of(diagnosis.inputs, shows_a_finished_job)) return;
  for (Finding& finding : diagnosis.findings) {
    if (finding.fails && logs::is_failed_transfer(finding.id)) doubt(finding, diagnosis.inputs, peer_may_have_ended);
  }
}

/// What is left of a file's name without the words that tell a job's streams apart, as in "slurm-7.err" or "train.o7".
std::string without_stream(std::string file) {
  for (const char* word : {"std", "output", "out", "error", "err", "log", ".o", ".e", "."})
    boost::erase_all(file, word);
  return file;
}

/// The names of their files, as `without_stream` leaves them.
std::set<std::string> finished_jobs(const Diagnosis& diagnosis) {
  std::set<std::string> finished;
  for (const InputSummary& input : diagnosis.inputs) {
    if (input.job_end == JobEnd::finished) finished.insert(without_stream(input.file));
  }
  return finished;
}

/// For files that show no process's death. Nothing follows a caught error in the errors' stream, so it looks fatal.
void doubt_caught_errors(Diagnosis& diagnosis) {
  if (std::ranges::none_of(diagnosis.inputs, shows_a_finished_job)) return;
  const std::set<std::string> finished = finished_jobs(diagnosis);
  const auto is_of_a_job_that_failed = [&](const InputSummary& input) {
    return input.job_end == JobEnd::failed && !finished.contains(without_stream(input.file));
  };
  if (std::ranges::any_of(diagnosis.inputs, is_of_a_job_that_failed)) return;
  for (Finding& finding : diagnosis.findings) {
    if (finding.fails && logs::may_be_caught(finding.id) && finished.contains(without_stream(finding.file))) {
      doubt(finding, diagnosis.inputs, "it does not show whether the program caught its error");
    }
  }
}

/// A job that finished often leaves nothing of note in its other stream. But nor does a job that died in silence.
void doubt_silent_files(Diagnosis& diagnosis) {
  const std::set<std::string> finished = finished_jobs(diagnosis);
  if (finished.empty()) return;
  for (InputSummary& input : diagnosis.inputs) {
    if (!input.says_nothing || finished.contains(without_stream(input.file))) continue;
    input.unfinished = "it shows nothing that is known, and may be of another job than the one that finished";
    input.advice = "If the files are of one job, join them with cat, or name them like job.out and job.err.";
  }
}

/// With NCCL_DEBUG_FILE, NCCL's lines are in files of their own. The job's output must still show its end.
void require_an_end(Diagnosis& diagnosis, const std::vector<std::size_t>& with_own_lines) {
  if (std::ranges::count(diagnosis.inputs, JobEnd::unknown, &InputSummary::job_end) < std::ssize(diagnosis.inputs))
    return;
  for (const std::size_t file : with_own_lines) {
    InputSummary& input = diagnosis.inputs[file];
    if (!input.unfinished.empty() || input.says_nothing) continue;
    input.unfinished = "it may be the output of the job whose NCCL started, and does not show how that job ended";
    input.advice = "Only a job that is seen to finish can pass. If no job printed this file, give it by itself.";
  }
}

}  // namespace

struct Diagnoser::State {
  logs::Job job;
  logs::KernelReader kernel{job.names, job.ledger};
  std::vector<std::string> files;
  std::vector<InputSummary> inputs;
  std::vector<std::size_t> with_own_lines;  ///< the inputs with lines that no reader knows, and no start of NCCL
  bool nccl_started = false;
  bool has_unfinished_run = false;
  bool shows_a_death = false;  ///< or a cancellation
  std::optional<Since> since;
  std::optional<logs::Input> open;
};

Diagnoser::Diagnoser(std::optional<Since> since) : state_(std::make_unique<State>()) { state_->since = since; }
Diagnoser::~Diagnoser() = default;

void Diagnoser::begin(const std::string& name) {
  state_->open.emplace(state_->job, state_->kernel, static_cast<int>(state_->files.size()), state_->since);
  state_->files.push_back(logs::printable(name, 4096));
}

void Diagnoser::feed(std::string_view bytes) {
  naming_the_file(state_->files.back(), [&] { state_->open->feed(bytes); });
}

void Diagnoser::end() {
  naming_the_file(state_->files.back(), [&] { state_->inputs.push_back(state_->open->finish()); });
  state_->inputs.back().file = state_->files.back();
  const logs::JobCourse& course = state_->open->course();
  if (course.has_own_lines() && !course.started_nccl()) state_->with_own_lines.push_back(state_->inputs.size() - 1);
  state_->shows_a_death |= course.is_over() || course.follows_another_run();
  state_->nccl_started |= course.started_nccl();
  state_->has_unfinished_run |=
      course.follows_another_run() || (course.is_of_a_job() && course.end() != JobEnd::finished);
  state_->open.reset();
}

void Diagnoser::give_up(std::string_view error) {
  InputSummary summary = state_->open->summarize();
  summary.file = state_->files.back();
  summary.unfinished = "it could not be read in full: " + logs::printable(error);
  summary.advice = "Mend that file, or leave it out.";
  summary.says_nothing = false;
  state_->has_unfinished_run |= state_->open->course().is_of_a_job();
  state_->shows_a_death |= state_->open->course().is_of_a_job();  // the unread part may
  state_->inputs.push_back(std::move(summary));
  state_->open.reset();
}

void Diagnoser::forget_faults() {
  state_->job.ledger = {};
  state_->kernel.forget_faults();
  if (state_->open) state_->open->job_faults() = {};
}

Diagnosis Diagnoser::diagnosis() const {
  const logs::Job& job = state_->job;
  logs::Ledger ledger = job.ledger;
  if (state_->open) ledger.absorb(state_->open->job_faults(), [](auto&&...) { return false; });
  const std::set<int> cut_while_starting = job.nccl.conclude(ledger);
  Diagnosis diagnosis{state_->inputs, ledger.findings(job.names, state_->files), job.nccl.transport(),
                      job.names.hosts(), state_->kernel.corrected_memory(state_->files)};
  for (const int file : cut_while_starting) {
    if (file < std::ssize(diagnosis.inputs) && diagnosis.inputs[file].unfinished.empty()) {
      diagnosis.inputs[file].unfinished = "it does not show that NCCL finished starting, nor that the job ended";
      diagnosis.inputs[file].advice = "Give the whole of the job's output, unfiltered.";
    }
  }
  doubt_closed_connections(diagnosis);
  if (!state_->has_unfinished_run) doubt_failed_transfers(diagnosis);
  if (!state_->shows_a_death) doubt_caught_errors(diagnosis);
  doubt_silent_files(diagnosis);
  if (state_->nccl_started) require_an_end(diagnosis, state_->with_own_lines);
  return diagnosis;
}

}  // namespace gpuaccept
