#pragma once

#include <string>
#include <vector>

#include "reporting/results/verdict.hpp"

// What `trend` finds in many runs.

namespace gpuaccept {

struct TrendPoint {
  double day = 0;  ///< since the first run
  double value = 0;
};

/// One part's loss in one measure.
struct Decline {
  std::string measure;  ///< "bf16 GEMM"
  std::string unit;
  double before = 0;
  double now = 0;
  double change = 0;  ///< a fraction, beyond what its host and the fleet did; a rise, in a temperature
  std::string since;  ///< the start of the first run that shows it
  int runs_since = 0;
  std::vector<TrendPoint> points;
  bool counts_errors = false;  ///< its values are then totals, and `change` is their rise over the first, or over 1
};

struct DecliningPart {
  Part::Kind kind = Part::Kind::gpu;
  std::string name;  ///< by its latest place
  std::vector<std::string> hosts;
  std::string serial;
  std::vector<Decline> declines;     ///< the largest first
  std::vector<std::string> changes;  ///< of its hosts' set-up, in the run where the largest began
};

/// A driver, a firmware or a setting that some hosts had otherwise than in their last run.
struct SetupChange {
  std::string date;
  std::string what;
  std::string before;
  std::string after;
  std::vector<std::string> hosts;
};

/// All parts in one measure, day by day.
struct FleetCourse {
  std::string measure;
  std::string unit;
  std::vector<TrendPoint> lowest, median, highest;
};

struct Trend {
  int runs = 0;
  std::string first_date;
  std::string last_date;
  // Those that were measured twice or more.
  int gpus = 0;
  int adapters = 0;
  int hosts = 0;
  std::vector<DecliningPart> culprits;  ///< the worst first
  std::vector<SetupChange> changes;     ///< by date
  std::vector<FleetCourse> courses;
  std::vector<std::string> notes;

  bool follows_nothing() const { return gpus + adapters + hosts == 0; }
};

}  // namespace gpuaccept
