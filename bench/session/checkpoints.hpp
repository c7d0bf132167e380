#pragma once

#include "bench/runtime/job.hpp"
#include "bench/training/step_timer.hpp"
#include "reporting/store/checkpoint_file.hpp"

namespace gpuaccept::session {

/// What a rank sends: its telemetry, which is empty without a GPU, and its latest steps.
using RankReport = std::pair<std::string, training::LiveSegment::Finished>;

/// What the ranks' watchdogs have sent of their telemetry and their steps. For one thread at a time.
class ReportCollector {
 public:
  /// For a standby, which starts from a checkpoint.
  void remember(const Results& checkpoint);
  /// Adds the steps to `results`, and keeps the telemetry. A silent rank's earlier telemetry stands.
  void take(const runtime::RankReports& reports, Results& results);
  void add_telemetry(Results& results) const;

 private:
  std::vector<std::string> telemetry_;
  std::vector<bool> stale_;
  std::vector<Finding> earlier_findings_;
};

/// Rank 0's checkpoints, written on a thread of their own. No rank's main thread takes part in one.
class Checkpoints {
 public:
  /// Writes the first, and throws InputError if it cannot.
  Checkpoints(runtime::Job& job, runtime::SharedResults& results, store::CheckpointFile file, double interval_seconds);

  /// The thread lives as long as what this returns, which must not outlive the watchdog.
  std::jthread start();
  /// Writes one now, with these events added to it alone, and no more after it.
  void write_last(const std::vector<Event>& events);
  /// Takes the ranks' last evidence into the results.
  void close(const runtime::RankReports& reports);
  void withdraw();

 private:
  void keep_writing(const std::stop_token& stop);
  /// Returns the error; empty when there was none.
  std::string write(const std::vector<Event>& events, const std::function<bool()>& still_wanted);

  runtime::Job& job_;
  runtime::SharedResults& results_;
  double interval_seconds_;
  std::mutex mutex_;  ///< guards the rest, and the use of HDF5
  store::CheckpointFile file_;
  ReportCollector collector_;
  bool closed_ = false;
};

}  // namespace gpuaccept::session
