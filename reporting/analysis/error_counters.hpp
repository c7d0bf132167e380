#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "reporting/results/results.hpp"

// All of a run's error counters in one form, for what follows them from run to run.

namespace gpuaccept::analysis {

struct GpuErrorCounter {
  std::string_view name;  ///< as in the results file
  std::int64_t before = 0;
  GpuCounters::Count after;  ///< none if the GPU did not answer again
};

/// Those that the GPU gave at the start of the run.
std::vector<GpuErrorCounter> error_counters_of(const RankTelemetry& gpu);

/// By a rank of each host. The ports' counters come from the tests of the fabric where the telemetry lacks them.
std::map<int, std::vector<HostCounter>> host_counters_of(const Results& results);

}  // namespace gpuaccept::analysis
