#pragma once

#include <atomic>
#include <condition_variable>

#include "bench/runtime/job.hpp"
#include "bench/runtime/launcher.hpp"
#include "bench/session/announcer.hpp"
#include "bench/session/spec.hpp"
#include "bench/telemetry/rank_monitor.hpp"
#include "bench/training/step_timer.hpp"
#include "reporting/results/results.hpp"
#include "reporting/store/checkpoint_file.hpp"

namespace gpuaccept::session {

/// Adds the command line, the time, and what the environment says of the job.
Provenance with_launch(Provenance provenance, const runtime::Environment& environment);

/// "gpuaccept-20260131-094500-job123.h5", with a number added if a file has that name.
std::string default_output_name(const Provenance& provenance);

/// Where the job stands, for a checkpoint that the next will follow within this time.
RunProgress progress_of(runtime::Job& job, double next_within_seconds);

/// What a rank may send of its samples. They all meet on one rank, so a large job sends fewer.
std::size_t most_samples_sent(int ranks, bool last);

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

/// Rank 0's checkpoints, and its looks at the telemetry between them, on a thread of their own.
class Checkpoints {
 public:
  /// Writes the first, and throws InputError if it cannot.
  Checkpoints(runtime::Job& job, runtime::SharedResults& results, Announcer& announcer, store::CheckpointFile file,
              double interval_seconds);

  /// The thread lives as long as what this returns, which must not outlive the watchdog.
  std::jthread start();
  /// Has the thread write the next one now, and waits for that.
  void write_ahead_of_time();
  /// Writes one now, with these events added to it alone, and no more after it.
  void write_last(const std::vector<Event>& events);
  /// Takes the ranks' last evidence into the results.
  void close(const runtime::RankReports& reports);
  void withdraw();

 private:
  void keep_writing(const std::stop_token& stop);
  /// Returns whether it was woken by write_ahead_of_time().
  bool sleep(const std::stop_token& stop, double seconds);
  void note_request_met();
  Announcer::News look_at_telemetry();
  /// Returns the error; empty when there was none.
  std::string write(const std::vector<Event>& events, const std::function<bool()>& still_wanted);

  runtime::Job& job_;
  runtime::SharedResults& results_;
  Announcer& announcer_;
  double interval_seconds_;
  std::mutex request_mutex_;
  std::condition_variable_any request_changed_;
  bool requested_ = false;  ///< a checkpoint, ahead of its time
  std::mutex mutex_;        ///< guards the rest, and the use of HDF5
  store::CheckpointFile file_;
  ReportCollector collector_;
  bool closed_ = false;
  double writing_seconds_ = 0;  ///< what the last checkpoint took
};

/// One rank's part in keeping what is measured, and in reporting it however the job ends.
class Recorder {
 public:
  Recorder(runtime::Job& job, const Spec& spec) : job_(job), spec_(spec) {}

  /// Runs `measure` under the watchdog, and returns the exit code. `measure` sets Results::complete, and puts
  /// the nodes and events of any NodesFailed that it throws into the results.
  int record(const std::function<void()>& measure);

  runtime::SharedResults& results() { return results_; }
  training::LiveSegment& live_steps() { return live_steps_; }
  const PlanText& plan() const { return plan_; }
  const std::string& path() const { return path_; }
  const std::vector<SetAside>& failed_nodes() const { return failed_nodes_; }
  /// Announces the faults of this attempt so far, and returns on rank 0 the nodes that they reject. Every rank calls it
  /// together.
  std::vector<SetAside> judge_so_far();
  /// Those that the verdict will use on rank 0, and the built-in ones elsewhere.
  const acceptance::Criteria& criteria() const { return criteria_; }

  /// Watches this rank's GPU and logs. Call it before NCCL starts.
  void start_monitor(const Rank& own, const std::filesystem::path& root);
  /// What was sampled so far is thinned no further by what follows, so that a long test cannot blur a short one.
  void begin_stage();
  /// See NcclCapture.
  telemetry::Connections take_connections() {
    return monitoring_ ? monitor_->take_connections() : telemetry::Connections{};
  }
  void expect_nccl_errors(bool expected) {
    if (monitoring_) monitor_->expect_nccl_errors(expected);
  }
  /// Adds what every rank saw to the results. They all call this together.
  void finish_monitor();

 private:
  void prepare_output();
  void resume(Results& results);
  /// Stores the results for the next attempt. Returns whether it could.
  bool hand_over(const std::vector<SetAside>& nodes);
  /// Tries again for up to --timeout, as checkpoints do, since a disk may be full for a moment.
  void write_patiently(const std::function<void()>& write);
  /// A job that has only just been launched is refused at once. One that is under way is patient.
  void write_as_attempt(const std::function<void()>& write);
  void take_last_reports(const runtime::RankReports& reports);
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
  Announcer announcer_{job_, results_, criteria_, spec_.on_fault};
  std::optional<Checkpoints> checkpoints_;
  std::optional<telemetry::RankMonitor> monitor_;
  // The watchdog's thread reads these two before it touches what they stand for.
  std::atomic<bool> prepared_ = false;
  std::atomic<bool> monitoring_ = false;
  std::recursive_mutex report_mutex_;
  std::optional<int> exit_code_;  ///< once the results have been reported
  std::vector<SetAside> failed_nodes_;
};

}  // namespace gpuaccept::session
