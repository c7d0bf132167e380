#include "reporting/analysis/burn.hpp"

#include <algorithm>
#include <map>

namespace gpuaccept::analysis {
namespace {

/// NVML's power is a mean over the last second, so it still shows the time before a turn.
constexpr double power_lag_seconds = 1;

/// NaN without a reading.
double mean_power_in_turns(const std::vector<GpuSample>& samples, const std::vector<BurnTurn>& turns) {
  double sum = 0;
  double seconds = 0;
  for (const BurnTurn& turn : turns) {
    double turn_sum = 0;
    double readings = 0;
    for (const GpuSample& sample : samples) {
      const bool inside =
          sample.start_seconds >= turn.start_seconds + power_lag_seconds && sample.end_seconds <= turn.end_seconds;
      if (!inside || std::isnan(sample.power_w)) continue;
      turn_sum += static_cast<double>(sample.power_w) * sample.readings;
      readings += sample.readings;
    }
    if (readings == 0) continue;
    sum += turn_sum / readings * (turn.end_seconds - turn.start_seconds);
    seconds += turn.end_seconds - turn.start_seconds;
  }
  return seconds > 0 ? sum / seconds : NAN;
}

}  // namespace

double burned_seconds(const Results& results, double until_seconds) {
  double seconds = 0;
  for (const BurnTurn& turn : results.probes.burn.turns)
    seconds += std::clamp(std::min(turn.end_seconds, until_seconds) - turn.start_seconds, 0.0, turn.planned_seconds);
  return seconds;
}

std::vector<BurnPower> burn_powers(const Results& results) {
  std::map<std::string_view, std::int64_t> limits;  // by UUID
  for (const HostInventory& host : results.inventory.hosts) {
    for (const GpuInventory& gpu : host.gpus) limits[gpu.uuid] = gpu.power_limit_w.value_or(0);
  }
  std::vector<BurnPower> powers;
  for (int rank = 0; rank < std::ssize(results.telemetry); ++rank) {
    const BurnPower own{rank, mean_power_in_turns(results.telemetry[rank].samples, results.probes.burn.turns),
                        static_cast<double>(limits[results.ranks[rank].gpu_uuid])};
    if (own.limit_w > 0 && !std::isnan(own.mean_w)) powers.push_back(own);
  }
  std::ranges::stable_sort(powers, {}, &BurnPower::share);
  return powers;
}

}  // namespace gpuaccept::analysis
