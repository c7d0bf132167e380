#pragma once

#include "bench/session/recorder.hpp"
#include "bench/training/workload.hpp"

namespace gpuaccept::session {

/// One rank's part in a command, and all that a stage may use. Every rank makes each call together.
class Session {
 public:
  Session(runtime::Job& job, const Spec& spec) : job_(job), spec_(spec), recorder_(job, spec) {}

  /// The one runner: it fits the command to the launch, runs its stages under the watchdog, and reports however the job
  /// ends. Returns the exit code on rank 0.
  int run();
  /// After `run`: the nodes that the job should go on without, in a further attempt. Empty when the job is over.
  const std::vector<SetAside>& failed_nodes() const { return recorder_.failed_nodes(); }
  /// Judges the results so far, and announces what is new. Call it only where no measurement waits for its recheck.
  /// Returns the nodes that they reject.
  std::vector<SetAside> look_for_faults();
  /// The same, and then it ends this attempt if the command sets nodes aside, and the results so far reject some but
  /// not all of them.
  void screen_nodes();

  runtime::Job& job() { return job_; }
  const Spec& spec() const { return spec_; }
  Recorder& recorder() { return recorder_; }
  runtime::SharedResults& results() { return recorder_.results(); }
  const Assignment& assignment() const { return assignment_; }
  const Rank& own() const { return assignment_.ranks[job_.rank()]; }

  /// It has no back end before open_device(), and no communicator before connect().
  runtime::Device& device() { return device_; }
  void open_device(bool small_ops);
  void connect();
  /// That of the rank with the least, so that the batch which an error suggests fits them all.
  /// `held_bytes` are those that the job has taken already, which count against --memory-fraction.
  training::MemoryBudget memory_budget(models::Index held_bytes = 0);

 private:
  void run_stages();
  Allocation allocation();

  runtime::Job& job_;
  const Spec& spec_;
  Recorder recorder_;
  Assignment assignment_;
  runtime::Device device_;  ///< out here, so that a failure can end the job without freeing it
};

/// Runs the command in as many attempts as it takes. Returns the exit code on the last attempt's rank 0.
int run_attempts(runtime::Job& job, Spec spec);

}  // namespace gpuaccept::session
