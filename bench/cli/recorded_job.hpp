#pragma once

#include <atomic>

#include "bench/cli/flags.hpp"
#include "bench/cli/verdict_output.hpp"
#include "bench/runtime/job.hpp"
#include "bench/telemetry/rank_monitor.hpp"

namespace gpuaccept::cli {

/// --output and --overwrite.
std::vector<Flag> output_flags();

/// One rank's part in a command that leaves a results file and a verdict, however its job ends.
class RecordedJob {
 public:
  /// `summary` gives what is printed before the verdict.
  RecordedJob(runtime::Job& job, const Arguments& arguments, std::string command,
              std::function<std::string(const Results&)> summary = {});

  /// Runs `measure` under the watchdog, and returns the exit code. `measure` sets Results::complete.
  int execute(double timeout_seconds, const std::function<void()>& measure);

  runtime::SharedResults& results() { return results_; }
  /// Those that the verdict will use on rank 0, and the built-in ones elsewhere.
  acceptance::Criteria criteria() const;

  /// Watches this rank's GPU and logs. Call it before NCCL starts.
  void start_monitor(const Rank& own, const std::filesystem::path& root = "/");
  /// Adds what every rank saw to the results. They all call this together.
  void finish_monitor();

 private:
  void prepare_output();
  std::string stop_monitor(std::chrono::milliseconds patience);
  int report();

  runtime::Job& job_;
  const Arguments& arguments_;
  std::string command_;
  std::function<std::string(const Results&)> summary_;
  std::string path_;
  std::optional<VerdictOutput> output_;
  runtime::SharedResults results_;
  std::optional<telemetry::RankMonitor> monitor_;
  std::atomic<bool> monitoring_ = false;  ///< the watchdog's thread stops the monitor too
};

}  // namespace gpuaccept::cli
