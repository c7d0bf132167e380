#pragma once

#include <atomic>

#include "bench/cli/checkpoints.hpp"
#include "bench/cli/flags.hpp"
#include "bench/cli/verdict_output.hpp"
#include "bench/telemetry/rank_monitor.hpp"
#include "bench/training/live_segment.hpp"

namespace gpuaccept::cli {

/// --output, --overwrite and --checkpoint-interval.
std::vector<Flag> output_flags();

/// One rank's part in a command that leaves a results file and a verdict, however its job ends.
class RecordedJob {
 public:
  /// `summary` gives what is printed before the verdict.
  RecordedJob(runtime::Job& job, const Arguments& arguments, std::string command,
              std::function<std::string(const Results&)> summary = {});

  /// Has rank 0 do this before it makes any file. It may add to the criteria, and throw InputError.
  void before_output(std::function<void(CriteriaFlags&)> work) { before_output_ = std::move(work); }
  /// Runs `measure` under the watchdog, and returns the exit code. `measure` sets Results::complete.
  int execute(const std::function<void()>& measure);

  runtime::SharedResults& results() { return results_; }
  training::LiveSegment& live_steps() { return live_steps_; }
  /// Those that the verdict will use on rank 0, and the built-in ones elsewhere.
  acceptance::Criteria criteria() const;

  /// Watches this rank's GPU and logs. Call it before NCCL starts.
  void start_monitor(const Rank& own, const std::filesystem::path& root = "/");
  /// What was sampled so far is thinned no further by what follows.
  void begin_stage();
  /// Adds what every rank saw to the results. They all call this together.
  void finish_monitor();

 private:
  void prepare_output();
  Results empty_results() const;
  std::string own_evidence(bool last, std::chrono::milliseconds patience);
  int conclude(const std::vector<Event>& causes, const runtime::Testimony& testimony);
  void take_over_from_rank_0(const runtime::Testimony& testimony);
  int report();

  runtime::Job& job_;
  const Arguments& arguments_;
  std::string command_;
  std::function<std::string(const Results&)> summary_;
  std::function<void(CriteriaFlags&)> before_output_;
  std::string path_;
  std::optional<VerdictOutput> output_;
  runtime::SharedResults results_;
  training::LiveSegment live_steps_;
  std::optional<Checkpoints> checkpoints_;
  std::optional<telemetry::RankMonitor> monitor_;
  // The watchdog's thread reads these two before it touches what they stand for.
  std::atomic<bool> prepared_ = false;
  std::atomic<bool> monitoring_ = false;
  std::recursive_mutex report_mutex_;
  std::optional<int> exit_code_;  ///< once the results have been reported
};

}  // namespace gpuaccept::cli
