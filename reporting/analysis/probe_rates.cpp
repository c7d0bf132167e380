#include "reporting/analysis/probe_rates.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <tuple>

#include <fmt/format.h>

namespace gpuaccept::analysis {
namespace {

/// By rank and peer.
using RateSamples = std::map<std::pair<int, int>, std::vector<double>>;

struct GatheredMeasure {
  Measure measure;
  RateSamples first, recheck;
};

ProbeRound solo_round(const TrainingTest& test) {
  return {.probe = std::string(probe::solo_step),
          .test = test.name,
          .size = test.workload.size,
          .work = static_cast<double>(test.workload.batch_size_per_gpu),
          .ranks = test.ranks,
          .peers = std::vector(test.ranks.size(), -1),
          .seconds = test.solo_step_seconds};
}

void gather_round(const ProbeRound& round, GatheredMeasure& gathered) {
  Measure& measure = gathered.measure;
  measure.rechecks = std::max(measure.rechecks, round.recheck);
  measure.start_seconds = round.start_seconds;
  measure.end_seconds = round.end_seconds;
  const double work = round.work / measure.kind->work_per_rate_unit;
  RateSamples& samples = round.recheck == 0 ? gathered.first : gathered.recheck;
  for (std::size_t place = 0; place < round.ranks.size(); ++place) {
    std::vector<double>& rates = samples[{round.ranks[place], round.peers[place]}];
    rates.reserve(rates.size() + round.samples());
    for (const float seconds : round.row(place)) {
      if (seconds > 0) rates.push_back(work / seconds);
    }
  }
}

Readings readings_of(const RateSamples& samples, double late_from) {
  Readings readings;
  for (const auto& [pair, rates] : samples) {
    if (rates.empty()) continue;
    Reading reading{typical_rate(rates), std::ranges::max(rates)};
    double delay = 0;  // in usual samples' times
    for (const double rate : rates) {
      if (rate * late_from >= reading.typical.value) continue;
      ++reading.late;
      delay += reading.typical.value / rate - 1;
    }
    reading.lost = delay / (delay + static_cast<double>(rates.size()));
    Reading& best = readings.try_emplace(pair.first, reading).first->second;
    reading.late = best.late = std::min(best.late, reading.late);
    reading.lost = best.lost = std::min(best.lost, reading.lost);
    if (reading.typical.value > best.typical.value) best = reading;
  }
  return readings;
}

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

bool is_lower(double own, double usual) { return own < usual; }

double active_nvlinks(const RankTelemetry& telemetry) {
  return telemetry.before.nvlinks_active ? static_cast<double>(*telemetry.before.nvlinks_active) : NAN;
}

std::vector<Measure> measures_of_rounds(const Results& results, const std::function<bool(const ProbeRound&)>& is_wanted,
                                        double late_from) {
  // The released probes come first, in their usual order, and then any others by name.
  std::map<std::tuple<std::ptrdiff_t, std::string, std::string, std::string>, GatheredMeasure> by_probe;
  const auto add = [&](const ProbeRound& round) {
    if (!is_wanted(round)) return;
    const Measure measure{.kind = &results.probes.kind_of(round.probe), .test = round.test, .size = round.size};
    const auto place = std::ranges::find(released_probes(), round.probe, &ProbeKind::name) - released_probes().begin();
    const auto entry =
        by_probe.try_emplace({place, round.probe, round.test, round.size}, GatheredMeasure{measure}).first;
    gather_round(round, entry->second);
  };
  for (const TrainingTest& test : results.training) add(solo_round(test));
  for (const ProbeRound& round : results.probes.rounds) add(round);

  std::vector<Measure> measures;
  for (auto& [key, gathered] : by_probe) {
    Measure& measure = measures.emplace_back(std::move(gathered.measure));
    measure.first = readings_of(gathered.first, late_from);
    measure.recheck = readings_of(gathered.recheck, late_from);
    for (const auto& [pair, rates] : gathered.first) {
      if (!measure.first.contains(pair.first)) measure.untimed.push_back(pair.first);
    }
  }
  return measures;
}

}  // namespace

std::vector<Measure> measures_of(const Results& results, const std::optional<std::string>& only_test,
                                 double late_from) {
  const auto is_wanted = [&](const ProbeRound& round) { return !only_test || round.test == *only_test; };
  return measures_of_rounds(results, is_wanted, late_from);
}

std::vector<Measure> solo_steps_of(const Results& results, const std::string& test) {
  const auto is_wanted = [&](const ProbeRound& round) { return round.test == test && round.probe == probe::solo_step; };
  return measures_of_rounds(results, is_wanted, late_factor);
}

Readings first_recheck_of(const Results& results, const Measure& measure) {
  const auto is_wanted = [&](const ProbeRound& round) {
    const bool is_of_measure =
        round.probe == measure.kind->name && round.test == measure.test && round.size == measure.size;
    return is_of_measure && round.recheck == 1;
  };
  std::vector<Measure> found = measures_of_rounds(results, is_wanted, late_factor);
  return found.empty() ? Readings() : std::move(found.front().recheck);
}

/// It shows where `is_odd` holds of this GPU's reading and the usual one of its model. `text` is given both.
struct Causes::Symptom {
  Sensor sensor;
  std::function<bool(double own, double usual)> is_odd;
  std::string_view text;
  std::string_view advice;
  bool is_fault = true;
};

Cause Causes::first_symptom(int rank, const std::vector<Symptom>& symptoms) {
  const std::string& model = results_.ranks[rank].gpu_name;
  for (const Symptom& symptom : symptoms) {
    const auto [entry, is_new] = readings_.try_emplace({symptom.text, model});
    std::vector<double>& all = entry->second;
    for (std::size_t other = 0; is_new && other < results_.ranks.size(); ++other) {
      const double value = results_.ranks[other].gpu_name == model ? symptom.sensor(results_.telemetry[other]) : NAN;
      if (!std::isnan(value)) all.push_back(value);
    }
    if (is_new) std::ranges::sort(all);
    const double own = symptom.sensor(results_.telemetry[rank]);
    if (std::isnan(own)) continue;
    // Of the middle two, the one that is not its own.
    const double usual = own < all[all.size() / 2] ? all[all.size() / 2] : all[(all.size() - 1) / 2];
    if (symptom.is_odd(own, usual))
      return {fmt::format(fmt::runtime(symptom.text), own, usual), std::string(symptom.advice), symptom.is_fault};
  }
  return {};
}

Cause Causes::in_host_link(int rank) {
  constexpr std::string_view advice = "Reseat the GPU and its riser, and check the slot with 'lspci -vv'.";
  if (rise(results_.telemetry[rank], &GpuCounters::pcie_replays) > 0) return {"with PCIe replays", std::string(advice)};
  return first_symptom(rank, {{highest_of(&GpuSample::pcie_width), is_lower,
                               "on a PCIe link of x{:.0f} where its peers have x{:.0f}", advice},
                              {highest_of(&GpuSample::pcie_generation), is_lower,
                               "on PCIe generation {:.0f} where its peers have {:.0f}", advice}});
}

Cause Causes::in_clocks(int rank) {
  constexpr std::string_view cooling = "Check its heat sink, its fans or coolant, and the air that reaches it.";
  switch (slowdown_cause(summarize_run(results_, rank, rules_).slowdown_reasons.value_or(0))) {
    case SlowdownCause::heat:
      return {"thermally throttled", std::string(cooling)};
    case SlowdownCause::power_brake:
      return {"held back by the power brake", "Check the host's power supplies and its BMC's log."};
    case SlowdownCause::hardware:
      return {"in hardware slowdown", "Check its cooling and power, and the BMC's log."};
    case SlowdownCause::none:
      break;
  }
  constexpr std::string_view advice =
      "Compare its power limit and clocks with a good GPU's, in 'nvidia-smi -q -d POWER,CLOCK'.";
  const auto is_hotter = [&](double own, double usual) { return own >= usual + rules_.hotter_by_c; };
  const auto is_slower = [&](double own, double usual) { return own < (1 - rules_.lower_clock_by) * usual; };
  return first_symptom(
      rank, {{highest_of(&GpuSample::temperature_c), is_hotter, "at up to {:.0f} C against {:.0f}", cooling},
             {mean_during(measure_, &GpuSample::memory_clock_mhz), is_slower,
              "with its memory at {:.0f} MHz against {:.0f}", advice},
             {mean_during(measure_, &GpuSample::sm_clock_mhz), is_slower, "clocked at {:.0f} MHz against {:.0f}",
              advice, false}});
}

Cause Causes::of(int rank) {
  if (results_.telemetry.empty()) return {};
  switch (measure_.kind->part) {
    case GpuPart::compute:
    case GpuPart::memory:
      return in_clocks(rank);
    case GpuPart::host_link:
      return in_host_link(rank);
    case GpuPart::peer_link:
      break;
  }
  return first_symptom(rank, {{active_nvlinks, is_lower, "with {:.0f} NVLinks up where its peers have {:.0f}",
                               "Check its links with 'nvidia-smi nvlink --status', and the fabric manager's log."}});
}

}  // namespace gpuaccept::analysis
