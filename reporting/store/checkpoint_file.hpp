#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "reporting/store/results_file.hpp"

namespace gpuaccept::store {

// The steps of a long run's checkpoints. HDF5 cannot be appended to in a way that survives SIGKILL, and to write all
// the steps anew would take ever longer. So they are appended to a plain file, and each checkpoint says how much of
// that is its.

std::filesystem::path journal_beside(const std::filesystem::path& results);

/// [test][repeat]: a number of steps.
using StepCounts = std::vector<std::vector<std::int64_t>>;

/// The records of the steps past `counts`, which it moves on.
std::string journal_records(const Results& results, std::uint64_t id, StepCounts& counts);

/// Writes `records` at `offset`, and flushes them to the disk. Throws InputError.
void append_to_journal(const std::filesystem::path& journal, std::uint64_t offset, std::string_view records);

/// Fills in a checkpoint's steps from the journal beside `path`, as far as that is sound. Returns what was lost, for
/// the user; empty when nothing was.
std::string recover_steps(const std::filesystem::path& path, ResultsFile& file);

/// Keeps a run's output a whole results file while the run goes on: each checkpoint replaces the last in one rename.
/// Failures are InputErrors, and leave the last good checkpoint as it was. For one thread at a time.
class CheckpointFile {
 public:
  /// Steps up to this size stay in the file itself, and more go to the journal.
  static constexpr std::size_t usual_inline_bytes = std::size_t{8} << 20U;

  /// With `overwrite`, a file of that name is kept as NAME.replaced until the run has results of its own.
  CheckpointFile(std::filesystem::path path, bool overwrite, StoredCriteria criteria,
                 std::size_t most_inline_bytes = usual_inline_bytes);

  struct Snapshot {
    Results head;
    std::string records;
    StepCounts counts;
  };

  /// Copies what write() needs, in a time that does not grow with the run. `results` is left as it was.
  Snapshot take(Results& results) const;
  /// `still_wanted` is asked at the last moment.
  void write(
      const Snapshot& snapshot, const std::function<bool()>& still_wanted = [] { return true; });

  /// The run was refused before it measured anything: leaves the folder as it was found.
  void withdraw();
  /// The final results have taken the checkpoint's place.
  static void clear_away(const std::filesystem::path& path);

 private:
  std::filesystem::path path_;
  StoredCriteria criteria_;
  std::size_t most_inline_bytes_;
  bool overwrite_;
  bool written_ = false;
  std::filesystem::path replaced_;  ///< the file that had this name
  int replaced_number_ = 1;
  JournalMark journal_;
  StepCounts journaled_;
};

}  // namespace gpuaccept::store
