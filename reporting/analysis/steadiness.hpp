#pragma once

#include <optional>
#include <span>
#include <vector>

#include "reporting/analysis/step_windows.hpp"

// How steadily a group trained. A stored step is read as a window of one step, so there is one algorithm for a test
// that keeps every step and for one that keeps only windows.

namespace gpuaccept::analysis {

/// The steps of one group in one repeat, as timed by the rank that took longest. One rank is better than all: a pause
/// makes one step late on each rank, but not the same one.
struct RepeatSteps {
  std::vector<Pace> paces;
  std::vector<OutlyingStep> late_steps;  ///< in order; in windows they may be of any rank of the group
  double usual_step_seconds = 0;
  double delay_seconds = 0;  ///< what all of this rank's late steps lost
  double total_seconds = 0;
};

/// Some places on a test's `rank` axis that are measured together.
struct GroupOfTest {
  const TrainingTest& test;
  std::size_t first_place;
  std::size_t places;
  std::vector<const OutlyingStep*> outlying_steps;  ///< of these ranks, if the test keeps windows
};

/// Reads the first `steps` of a repeat, which must be at least one.
RepeatSteps steps_of_repeat(const GroupOfTest& group, std::size_t repeat, std::size_t steps);

/// What late steps lost, where no more than two came in a row.
struct IsolatedDelays {
  double total_seconds = 0;
  double longest_seconds = 0;
};
IsolatedDelays isolated_delays_of(const RepeatSteps& repeat);

/// The median step of the last tenth / that of the first tenth - 1. One window shows no change, and gives nothing.
std::optional<double> drift_of(std::span<const Pace> paces);

/// The standard deviation / the mean of the step time. The longest step is left out if it is late.
double jitter_of(std::span<const Pace> paces);

}  // namespace gpuaccept::analysis
