#pragma once

#include "bench/runtime/progress.hpp"
#include "bench/training/step_checker.hpp"
#include "bench/training/step_timer.hpp"
#include "bench/training/workload.hpp"

namespace gpuaccept::training {

struct Timing {
  std::int64_t warmup_steps = 50;
  std::optional<std::int64_t> active_steps;  ///< by default 100, or more where those would be too brief to judge
  int repeats = 3;
  std::optional<double> duration_seconds;        ///< of all the repeats, by the clock, in place of `active_steps`
  std::function<void(int repeat)> after_repeat;  ///< on every rank, with the device idle
  std::optional<int> nccl_sms;                   ///< as asked for; see nccl_sm_limit()
  bool profile = false;                          ///< see Trainer::profile()
  /// Asked on rank 0 once the planned repeats are over, and after each further one.
  std::function<bool(const Results&)> needs_further_repeat;

  double segment_seconds = 20;                  ///< by the clock, rank 0 gets the steps at least this often
  std::optional<std::int64_t> most_steps_kept;  ///< by default, usual_steps_kept()
  double seconds_after = 0;                     ///< of the tests that follow, for the time left
  // On every rank, between two segments of a long repeat.
  std::function<void(std::int64_t step, double step_seconds)> after_slowdown;
  std::function<void()> after_wrong_result;
  /// On every rank, around each segment of a checked test and at the end of any other. Returns whether it found a
  /// fault.
  std::function<bool(std::int64_t steps_done)> check_collectives;
};

/// Who trains with whom in one test: disjoint groups of one size, all at once.
struct Teams {
  std::string test_name;
  std::vector<std::vector<int>> groups;
  int nccl_sms = 0;  ///< the limit that their communicators were made with, or 0

  /// The group that all-reduces with `rank`. A rank that is in none trains by itself, and is not recorded.
  std::vector<int> group_of(int rank) const;
  /// The workload as `rank` plans it. One that is in no group has a first shard, and runs it with no collectives.
  ResolvedWorkload share_of(const ResolvedWorkload& workload, int rank) const;
  /// Group after group.
  std::vector<int> ranks() const;
};

/// One workload on the job's ranks. Every rank makes each call together.
class Trainer {
 public:
  Trainer(runtime::Job& job, const runtime::Device& device, LiveSegment& live)
      : job_(job), device_(device), live_(live) {}

  /// Checks that the workload fits, allocates it, and chooses its algorithms. Devices of one kind share their choice.
  void set_up(ResolvedWorkload workload, const MemoryBudget& budget);
  /// Holds one step with those algorithms to the same step with the plain ones. Rank 0 adds the outcome to `results`.
  void check_tuning(runtime::SharedResults& results);

  /// Warm-up, the solo phase, then the repeats. Rank 0 adds a test to `results`, and fills it in as it goes.
  /// Unless the workload is divided, it may be called again with other teams. The device's communicators must be those
  /// of this rank's group.
  void measure(Teams teams, const Timing& timing, runtime::SharedResults& results);

  /// After `measure`: times each op in further steps, and rank 0 adds that to the test.
  void profile(runtime::SharedResults& results);

  /// After `measure`, and by any rank alone: the times of more solo steps.
  std::vector<float> time_solo_steps(std::int64_t count);

  const Workload& workload() const { return workload_.record; }
  const std::string& test_name() const { return teams_.test_name; }

 private:
  std::string describe_work() const;
  /// Back to the seeded weights, for steps whose all-reduces sum over this many ranks.
  void reset(int ranks);
  /// Of the weights that should be the same on every rank of a group: those that it keeps, those that it gathers,
  /// and their FP8 scales.
  std::uint64_t weights_checksum();
  /// Empty for a rank that holds a part of the model and has no group.
  models::Communicate communicate() const;
  /// Returns how many steps each repeat will have; by the clock, how many it should take.
  std::int64_t warm_up(const Timing& timing);
  /// From the seeded weights. With `together`, the steps all-reduce, and all devices start at once.
  void run_steps(bool together, const std::function<void()>& launch_step, std::span<StepSample> samples,
                 const std::function<void(std::size_t)>& stepped);
  std::vector<StepSample> run_steps(bool together, std::int64_t count, runtime::Progress& progress);
  TrainingTest empty_test() const;
  void run_solo(std::int64_t steps, runtime::SharedResults& results);
  /// Returns its median step.
  double run_segment(const LiveSegment::Place& place, std::int64_t count, std::size_t drill_step,
                     runtime::Progress& progress, runtime::SharedResults& results);
  /// After a segment of a checked test.
  void check_segment(std::int64_t count, const Timing& timing, runtime::SharedResults& results);
  void look_for_slowdown(double step_seconds, const Timing& timing);
  void run_repeat(LiveSegment::Place place, const Timing& timing, std::int64_t steps, runtime::SharedResults& results);

  runtime::Job& job_;
  const runtime::Device& device_;
  LiveSegment& live_;
  ResolvedWorkload workload_;
  Teams teams_;
  std::optional<models::Executor> executor_;
  std::optional<StepTimer> timer_;
  std::optional<StepChecker> checker_;  ///< of the test that is being measured, if it is checked
  models::Kernel rendezvous_;
  std::function<void()> step_together_, step_alone_;
  std::function<void(std::int64_t)> before_timed_step_;

  /// Of the test that is being measured.
  struct Course {
    std::int64_t segment_steps = 0;
    std::int64_t window_steps = 0;  ///< 0 where every step is kept
    std::int64_t steps_done = 0;
    double fastest_seconds = HUGE_VAL;  ///< of the segments since the GPUs were last timed alone
    int slowdowns = 0;
    // Of the present repeat.
    std::uint64_t weights_digest = 0;  ///< of every segment's last weights, which the next one discards
    std::uint64_t experts_digest = 0;  ///< the same of its own experts, if other ranks have them too
    bool went_wrong = false;
  };
  Course course_;
};

}  // namespace gpuaccept::training
