#pragma once

#include <map>
#include <set>

#include "bench/runtime/device.hpp"
#include "bench/training/electorate.hpp"
#include "bench/training/workload.hpp"

namespace gpuaccept::training {

/// One rank's part in comparing the steps of a checked test. Each step leaves its checks in the host's memory without
/// waiting for the host, and the ranks compare a whole segment of them at once.
class StepChecker {
 public:
  /// Every rank makes one together. `own_group` is this rank alone if it is in none of `groups`.
  StepChecker(runtime::Job& job, const runtime::Device& device, models::Executor& executor,
              const ResolvedWorkload& workload, const std::vector<std::vector<int>>& groups, std::vector<int> own_group,
              std::int64_t most_segment_steps);

  /// For each of these ranks, before any step.
  std::vector<CheckedRank> empty_record(const std::vector<int>& ranks) const;
  /// Whether some rank has no peer, so that all must do each segment twice.
  bool replays_every_segment() const;

  /// Each segment has weights and batches of its own, unless the batch is fixed.
  void begin_segment(std::int64_t steps_done);
  /// Back to the segment's start, for steps whose collectives sum over this many ranks.
  void reset(int ranks);
  /// Launches a step, and then the copy of its checks.
  void launch_and_log(const std::function<void()>& step);

  /// Every rank calls this together, when the segment's steps have finished. `replay` must reset, and run and log them
  /// all again. Rank 0 adds the outcome to the last test. Returns whether anything was wrong.
  bool compare(const std::function<void()>& replay, const models::Communicate& communicate,
               runtime::SharedResults& results);

 private:
  /// What one rank found against itself in a segment.
  struct Report {
    std::int64_t wrong_gradient_steps = 0;
    std::vector<WrongStep> steps;

    static constexpr void fields(auto& field) { field.others(&Report::wrong_gradient_steps, &Report::steps); }
  };

  CheckLog logged() const;
  /// `witnesses` has the logs of those ranks that are any, by rank.
  Report report_of(const Standing& standing, const CheckLog& timed, const CheckLog& replayed,
                   const std::vector<CheckLog>& witnesses);
  void add_to(Report& report, StepFault fault, std::size_t step_of_segment);
  /// Replays the step op by op. Only rank 0 learns the outcome.
  void trace(WrongStep& wrong, const std::vector<Standing>& standings, const models::Communicate& communicate);
  void record(const std::vector<Standing>& standings, const std::vector<Report>& reports, std::int64_t steps,
              Results& results) const;

  runtime::Job& job_;
  const runtime::Device& device_;
  models::Executor& executor_;
  const ResolvedWorkload& workload_;
  std::vector<int> own_group_;
  Electorate electorate_;
  models::Memory log_;
  std::size_t logged_ = 0;
  std::int64_t steps_done_ = 0;  ///< before this segment
  std::uint64_t seed_;           ///< of this segment
  std::map<StepFault, int> steps_reported_;
  std::set<int> traced_ranks_;
};

}  // namespace gpuaccept::training
