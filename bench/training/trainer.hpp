#pragma once

#include "bench/runtime/progress.hpp"
#include "bench/training/memory_fit.hpp"
#include "bench/training/step_timer.hpp"
#include "bench/training/workload.hpp"

namespace gpuaccept::training {

struct Timing {
  std::int64_t warmup_steps = 50;
  std::optional<std::int64_t> active_steps;  ///< by default 100, or more where those would be too brief to judge
  int repeats = 3;
  std::optional<double> duration_seconds;  ///< of all the repeats together, in place of `active_steps`
};

/// One workload on all the job's ranks. Every rank makes each call together.
class Trainer {
 public:
  Trainer(runtime::Job& job, const runtime::Device& device) : job_(job), device_(device) {}

  /// Checks that the workload fits, allocates it, and chooses its algorithms. Ranks of one `kind` share their choice.
  void set_up(ResolvedWorkload workload, const std::string& kind, const MemoryBudget& budget);

  /// Warm-up, the solo phase, then the repeats. Rank 0 adds a test to `results`, and fills it in as it goes.
  void measure(const Timing& timing, runtime::SharedResults& results);

  /// After `measure`, and by any rank alone: the times of more solo steps.
  std::vector<float> time_solo_steps(std::int64_t count);

  const Workload& workload() const { return workload_.record; }
  std::string test_name() const;

 private:
  void tune(const std::string& kind);
  /// Back to the seeded weights, for steps whose all-reduces sum over this many ranks.
  void reset(int ranks);
  std::uint64_t weights_checksum();
  /// Returns how many steps each repeat will have.
  std::int64_t warm_up(const Timing& timing);
  /// From the seeded weights. With `together`, the steps all-reduce, and all devices start at once.
  std::vector<StepSample> run_steps(bool together, std::int64_t count, runtime::Progress& progress);
  TrainingTest empty_test(int repeats, std::int64_t steps) const;
  void run_solo(std::int64_t steps, runtime::SharedResults& results);
  void run_repeat(int repeat, int repeats, std::int64_t steps, runtime::SharedResults& results);

  runtime::Job& job_;
  const runtime::Device& device_;
  ResolvedWorkload workload_;
  std::optional<models::Executor> executor_;
  std::optional<StepTimer> timer_;
  models::Kernel rendezvous_;
  std::function<void()> step_together_, step_alone_;
};

}  // namespace gpuaccept::training
