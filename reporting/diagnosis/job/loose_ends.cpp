#include "reporting/diagnosis/job/loose_ends.hpp"

#include <fmt/format.h>

#include "reporting/diagnosis/signature_table.hpp"

namespace gpuaccept::logs {
namespace {

constexpr Meaning no_bad_sign{"none"};
constexpr Meaning bad_sign{"bad"};
constexpr Meaning gives_exit_code{"code"};  // only with a number other than 0 after it

// The first that matches wins.
constexpr Signature bad_sign_wordings[] = {
    {"Killing processes with SIG", no_bad_sign},  // gpu-burn, at the end of every run
    {"ssh exited with ", no_bad_sign},            // pdsh, also for a grep that finds nothing
    {"clush: ", no_bad_sign},
    {"SIGTERM", bad_sign},
    {"SIGINT", bad_sign},
    {"Terminated", bad_sign},
    {"oss: nan", bad_sign},
    {"oss: NaN", bad_sign},
    {"oss=nan", bad_sign},
    {"oss nan", bad_sign},
    {"oss': nan", bad_sign},
    {"oss\": NaN", bad_sign},
    {"SystemExit", gives_exit_code},
    {"xit code", gives_exit_code},
    {"xit Code", gives_exit_code},
    {"xitCode", gives_exit_code},
    {"xit_code", gives_exit_code},
    {"xit status", gives_exit_code},
    {"eturn code", gives_exit_code},
    {" with code", gives_exit_code},
    {" with status", gives_exit_code},
};

constexpr std::string_view words_that_announce_work[] = {"loading",     "building",  "starting",  "launching",
                                                         "running",     "preparing", "compiling", "initializing",
                                                         "downloading", "resuming",  "tokenizing"};
constexpr std::string_view words_that_end_work[] = {"done",    "Done",    "DONE",    "inished",
                                                    "omplete", "success", "SUCCESS", "100%"};

const SignatureTable& bad_sign_table() {
  static const SignatureTable table{bad_sign_wordings};
  return table;
}

/// The first word may follow a time or a rule. "Running time: 9 s" announces nothing.
bool announces_work(std::string_view text) {
  text = text.substr(0, 64);
  text.remove_prefix(leading(text, [](char c) { return !is_letter(c); }).size());
  const std::string_view word = leading(text, is_letter);
  if (!word.ends_with("ing") || begins(text.substr(word.size()), " time")) return false;
  return std::ranges::count(words_that_announce_work, key_of(word)) > 0;
}

}  // namespace

void LooseEnds::add_phrases(PhraseFinder& finder, std::uint64_t tag) { bad_sign_table().add_phrases(finder, tag); }

void LooseEnds::read_bad_sign(const Line& line) {
  const Signature* signature = bad_sign_table().match(line.text);
  if (signature == nullptr || signature->fault.id == no_bad_sign.id) return;
  if (signature->fault.id == gives_exit_code.id) {
    std::string_view code = after(line.text, signature->phrase);
    code.remove_prefix(leading(code, [](char c) { return is_blank(c) || c == ':' || c == '=' || c == '-'; }).size());
    if (leading_integer(code).value_or(0) == 0) return;
    bad_exit_ = line.number;
  }
  last_bad_sign_ = line.number;
  bad_sign_ = printable(trim(line.text.substr(0, 400)));
}

void LooseEnds::read_own_line(const Line& line) {
  if (announces_work(line.text)) {
    note_work_begun(line);
  } else if (open_work_ > last_step_ && contains_any(line.text, words_that_end_work)) {
    open_work_ = 0;
  }
}

void LooseEnds::note_work_begun(const Line& line) {
  open_work_ = contains_any(line.text, words_that_end_work) ? 0 : line.number;
}

void LooseEnds::note_rank_started(std::string_view message, const Line& line) {
  constexpr int most_ranks_followed = 1 << 17;
  const std::string_view from_rank = after(message, " rank ");
  const std::optional<int> rank = leading_integer(from_rank);
  const int ranks = leading_integer(after(from_rank, "anks ")).value_or(0);
  if (!rank || *rank >= ranks || ranks < most_ranks_ || ranks > most_ranks_followed) return;
  if (ranks > most_ranks_) started_ranks_.clear();
  most_ranks_ = ranks;
  started_ranks_.insert(*rank);
  last_rank_start_ = line.number;
}

void LooseEnds::note_new_process(bool run_has_finished) {
  const bool all_have_started = most_ranks_ > 1 && std::ssize(started_ranks_) == most_ranks_;
  if (!all_have_started && !run_has_finished) return;
  if (!run_has_finished) start_of_abandoned_run_ = last_rank_start_;
  most_ranks_ = 0;
  started_ranks_.clear();
}

std::string LooseEnds::why_in_doubt(const Ending& ending) const {
  // Steps after a bad sign show that the job went on. Where it has none, only its ending can.
  if (last_bad_sign_ > 0 && last_bad_sign_ >= (ending.last_work > 0 ? ending.last_work : ending.end_of_test))
    return fmt::format("it may have ended badly; line {}: {}", last_bad_sign_, bad_sign_);
  // One rank may print the last words though another has died, and a job's two streams may be joined in either order.
  if (last_traceback_ > 0)
    return fmt::format("it does not show whether the process with the traceback on line {} lived", last_traceback_);
  if (last_step_ > ending.line)
    return fmt::format("training goes on after its end, up to line {}, and is not seen to end again", last_step_);
  if (has_open_work_after(ending.line))
    return fmt::format("further work begins on line {}, and it does not show how that ended", open_work_);
  // A test's table shows its end, which is known only once every line has been read.
  if (start_of_abandoned_run_ > ending.end_of_test) {
    return fmt::format("a further run follows the one that started on line {}, and it does not show how that one ended",
                       start_of_abandoned_run_);
  }
  return "";
}

}  // namespace gpuaccept::logs
