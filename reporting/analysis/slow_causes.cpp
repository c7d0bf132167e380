#include <cmath>
#include <functional>

#include <fmt/format.h>

#include "reporting/analysis/gpu_activity.hpp"
#include "reporting/analysis/probe_rates.hpp"
#include "reporting/analysis/statistics.hpp"

namespace gpuaccept::analysis {
namespace {

/// NaN where it was not read.
using Sensor = std::function<double(const RankTelemetry&)>;

Sensor highest_of(float GpuSample::*field) {
  return [field](const RankTelemetry& telemetry) {
    double highest = NAN;
    for (const GpuSample& sample : telemetry.samples) highest = std::fmax(highest, sample.*field);
    return highest;
  };
}

Sensor mean_during(const Measure& measure, float GpuSample::*field) {
  return [&measure, field](const RankTelemetry& telemetry) {
    std::vector<double> values;
    for (const GpuSample& sample : telemetry.samples) {
      const bool during = sample.end_seconds >= measure.start_seconds && sample.start_seconds <= measure.end_seconds;
      if (during && !std::isnan(sample.*field)) values.push_back(sample.*field);
    }
    return values.empty() ? NAN : mean(values);
  };
}

double active_nvlinks(const RankTelemetry& telemetry) {
  return telemetry.before.nvlinks_active ? static_cast<double>(*telemetry.before.nvlinks_active) : NAN;
}

/// `text` is given this GPU's reading and the median of like GPUs', if the first is under `share` of the second.
struct Symptom {
  Sensor sensor;
  double share;
  std::string_view text;
  std::string_view advice;
};

Cause first_symptom(const Results& results, int rank, const std::vector<Symptom>& symptoms) {
  for (const Symptom& symptom : symptoms) {
    std::vector<double> of_peers;
    for (int other = 0; other < std::ssize(results.ranks); ++other) {
      if (other == rank || results.ranks[other].gpu_name != results.ranks[rank].gpu_name) continue;
      if (const double value = symptom.sensor(results.telemetry[other]); !std::isnan(value)) of_peers.push_back(value);
    }
    if (of_peers.empty()) continue;
    const double own = symptom.sensor(results.telemetry[rank]);
    const double usual = median(of_peers);
    if (own < symptom.share * usual) {
      return {fmt::format(fmt::runtime(symptom.text), own, usual), std::string(symptom.advice)};
    }
  }
  return {};
}

Cause cause_in_host_link(const Results& results, int rank) {
  constexpr std::string_view advice = "Reseat the GPU and its riser, and check the slot with 'lspci -vv'.";
  if (rise(results.telemetry[rank], &GpuCounters::pcie_replays) > 0) {
    return {"with PCIe replays", std::string(advice)};
  }
  return first_symptom(
      results, rank,
      {{highest_of(&GpuSample::pcie_width), 1, "on a PCIe link of x{:.0f} where its peers have x{:.0f}", advice},
       {highest_of(&GpuSample::pcie_generation), 1, "on PCIe generation {:.0f} where its peers have {:.0f}", advice}});
}

Cause cause_in_clocks(const Results& results, const Measure& measure, int rank) {
  const std::uint64_t reasons = summarize_run(results, rank).slowdown_reasons.value_or(0);
  if ((reasons & (slowdown::software_thermal | slowdown::hardware_thermal)) != 0) {
    return {"thermally throttled", "Check its heat sink, its fans or coolant, and the air that reaches it."};
  }
  if ((reasons & slowdown::power_brake) != 0) {
    return {"held back by the power brake", "Check the host's power supplies and its BMC's log."};
  }
  if ((reasons & slowdown::hardware) != 0) {
    return {"in hardware slowdown", "Check its cooling and power, and the BMC's log."};
  }
  constexpr std::string_view advice =
      "Compare its power limit and clocks with a good GPU's, in 'nvidia-smi -q -d POWER,CLOCK'.";
  constexpr double clock_share = 0.97;
  return first_symptom(
      results, rank,
      {{mean_during(measure, &GpuSample::memory_clock_mhz), clock_share, "with its memory at {:.0f} MHz against {:.0f}",
        advice},
       {mean_during(measure, &GpuSample::sm_clock_mhz), clock_share, "clocked at {:.0f} MHz against {:.0f}", advice}});
}

}  // namespace

Cause cause_of_slowness(const Results& results, const Measure& measure, int rank) {
  if (results.telemetry.empty()) return {};
  switch (measure.kind->part) {
    case GpuPart::compute:
    case GpuPart::memory:
      return cause_in_clocks(results, measure, rank);
    case GpuPart::host_link:
      return cause_in_host_link(results, rank);
    case GpuPart::peer_link:
      break;
  }
  return first_symptom(results, rank,
                       {{active_nvlinks, 1, "with {:.0f} NVLinks up where its peers have {:.0f}",
                         "Check its links with 'nvidia-smi nvlink --status', and the fabric manager's log."}});
}

}  // namespace gpuaccept::analysis
