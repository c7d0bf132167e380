#pragma once

#include "bench/training/step_timer.hpp"
#include "reporting/analysis/step_windows.hpp"

// How rank 0 keeps a test's steps: every one of them, or past a size, summaries by windows.

namespace gpuaccept::training {

/// The single step times that a job keeps, of all its tests. Each takes 8 bytes with its loss. A large job needs
/// more of rank 0's memory for its other measurements.
inline std::int64_t usual_steps_kept(std::size_t ranks) { return std::int64_t{1} << (ranks > 2048 ? 26U : 28U); }

/// What a rank sends after each segment.
struct SegmentReport {
  LiveSegment::Finished steps;
  analysis::SegmentSummary summary;
  std::uint64_t weights_digest = 0;
  double routed_choices = 0;  ///< see TrainingTest
  double dropped_choices = 0;

  static constexpr void fields(auto& field) {
    field.others(&SegmentReport::steps, &SegmentReport::summary, &SegmentReport::weights_digest,
                 &SegmentReport::routed_choices, &SegmentReport::dropped_choices);
  }
};

/// Adds a test that has its ranks, and gives it repeats of this many steps. All its room is taken now, so that memory
/// stays flat however long it runs. Returns the steps in each of its windows; 0 if it keeps every step.
std::int64_t open_test(Results& results, TrainingTest test, int repeats, std::int64_t steps, bool by_the_clock,
                       std::int64_t most_steps_kept);

/// Adds a segment of `steps` to the last test. Returns whether it shows a wrong result: replicas that differ, or a loss
/// that is not finite.
bool record_segment(Results& results, std::vector<SegmentReport> by_rank, std::int64_t steps,
                    std::int64_t window_steps);

}  // namespace gpuaccept::training
