#pragma once

#include <string>

#include "reporting/analysis/probe_rates.hpp"

namespace gpuaccept::analysis {

struct Cause {
  std::string seen;  ///< "thermally throttled"; empty when the telemetry shows none
  std::string advice;
};

/// Why this rank's GPU was slow in this measure, as far as the run's telemetry tells.
Cause cause_of_slowness(const Results& results, const Measure& measure, int rank);

}  // namespace gpuaccept::analysis
