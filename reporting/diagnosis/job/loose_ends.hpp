#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "reporting/diagnosis/phrase_finder.hpp"
#include "reporting/diagnosis/text.hpp"

namespace gpuaccept::logs {

/// The lines that keep a run from passing, though it seems to have finished. A sound job may print any of them, so they
/// fail nothing, and change no fault's weight.
class LooseEnds {
 public:
  /// What shows that the run finished. Each is a line's number, or 0.
  struct Ending {
    std::int64_t line = 0;
    std::int64_t end_of_test = 0;  ///< of nccl-tests or gpuaccept
    std::int64_t last_work = 0;
  };

  /// Adds the phrases without which `read_bad_sign` finds nothing.
  static void add_phrases(PhraseFinder& finder, std::uint64_t tag);
  /// Looks for a signal, an exit code other than 0, or a loss that is no number.
  void read_bad_sign(const Line& line);
  /// Looks for the announcement of some work, such as "Loading the data", or for its end.
  void read_own_line(const Line& line);
  void note_work_begun(const Line& line);
  /// A tool's report answers whatever was announced before it.
  void note_report() { open_work_ = bad_exit_ = 0; }
  void note_step(const Line& line) { last_step_ = line.number; }
  void note_traceback(const Line& line) { last_traceback_ = line.number; }

  /// `message` is NCCL's "comm 0x55 rank 3 nranks 8 ... - Init COMPLETE".
  void note_rank_started(std::string_view message, const Line& line);
  /// A process began to use NCCL. Once every rank has started, it is of a further run.
  void note_new_process(bool run_has_finished);

  std::int64_t last_step() const { return last_step_; }
  /// Whether some work was announced after this line, and was not seen to end.
  bool has_open_work_after(std::int64_t line_number) const { return open_work_ > line_number; }
  /// Whether a program began or failed after the last report of a tool.
  bool shows_a_program() const { return open_work_ > 0 || bad_exit_ > 0; }
  /// Why the ending may not be that of the whole job, or "".
  std::string why_in_doubt(const Ending& ending) const;

 private:
  std::int64_t open_work_ = 0;
  std::int64_t bad_exit_ = 0;
  std::int64_t last_step_ = 0;
  std::int64_t last_traceback_ = 0;
  std::int64_t last_bad_sign_ = 0;
  std::string bad_sign_;

  int most_ranks_ = 0;           ///< of any communicator
  std::set<int> started_ranks_;  ///< of the communicators of that size
  std::int64_t last_rank_start_ = 0;
  std::int64_t start_of_abandoned_run_ = 0;  ///< the latest
};

}  // namespace gpuaccept::logs
