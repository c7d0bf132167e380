#pragma once

#include "reporting/analysis/gpu_span.hpp"

// The figures of an energy profile. `results.energy` must be set.

namespace gpuaccept::analysis {

/// The best clock is the thriftiest of those whose time is no more than this above the fastest.
inline constexpr double best_clock_slowdown = 0.05;

/// Each run's figures, and each clock's. The caller sets `file`.
EnergyFigures energy_figures(const Results& results);

/// One GPU in a run's measured span. Everything is unread when the results have no telemetry.
SpanActivity activity_in_run(const Results& results, const EnergyRun& run, int rank);

/// Whether something else was at work on the GPU just before the run, so that its readings are not the run's alone.
bool busy_before(const EnergyRun& run, int rank);

}  // namespace gpuaccept::analysis
