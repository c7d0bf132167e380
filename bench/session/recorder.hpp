#pragma once

#include <atomic>

#include "bench/session/checkpoints.hpp"
#include "bench/session/spec.hpp"
#include "bench/telemetry/rank_monitor.hpp"

namespace gpuaccept::session {

/// One rank's part in keeping what is measured, and in reporting it however the job ends.
class Recorder {
 public:
  Recorder(runtime::Job& job, const Spec& spec) : job_(job), spec_(spec) {}

  /// Runs `measure` under the watchdog, and returns the exit code. `measure` sets Results::complete.
  int record(const std::function<void()>& measure);

  runtime::SharedResults& results() { return results_; }
  training::LiveSegment& live_steps() { return live_steps_; }
  const PlanText& plan() const { return plan_; }
  /// Those that the verdict will use on rank 0, and the built-in ones elsewhere.
  const acceptance::Criteria& criteria() const { return criteria_; }

  /// Watches this rank's GPU and logs. Call it before NCCL starts.
  void start_monitor(const Rank& own, const std::filesystem::path& root);
  /// What was sampled so far is thinned no further by what follows, so that a long test cannot blur a short one.
  void begin_stage();
  /// Adds what every rank saw to the results. They all call this together.
  void finish_monitor();

 private:
  void prepare_output();
  void measure_and_keep(const std::function<void()>& measure);
  Results empty_results() const;
  std::string own_report(bool last, std::chrono::milliseconds patience);
  int conclude(const std::vector<Event>& causes, const runtime::RankReports& reports);
  void take_over_from_rank_0(const runtime::RankReports& reports);
  int report();

  runtime::Job& job_;
  const Spec& spec_;
  std::string path_;  ///< empty without a results file
  PlanText plan_;
  acceptance::Criteria criteria_;
  std::function<int(Results)> report_results_;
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

}  // namespace gpuaccept::session
