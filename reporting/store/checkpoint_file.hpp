#pragma once

#include <functional>

#include "reporting/store/step_journal.hpp"

namespace gpuaccept::store {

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
  std::filesystem::path set_aside_;
  JournalMark journal_;
  StepCounts journaled_;
};

}  // namespace gpuaccept::store
