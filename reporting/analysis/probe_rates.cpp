#include "reporting/analysis/probe_rates.hpp"

#include <algorithm>
#include <tuple>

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

Readings readings_of(const RateSamples& samples) {
  Readings readings;
  for (const auto& [pair, rates] : samples) {
    if (rates.empty()) continue;
    const Reading reading{typical_rate(rates), std::ranges::max(rates)};
    Reading& best = readings[pair.first];
    if (reading.typical.value > best.typical.value) best = reading;
  }
  return readings;
}

}  // namespace

std::vector<Measure> measures_of(const Results& results, const std::optional<std::string>& only_test) {
  // The released probes come first, in their usual order, and then any others by name.
  std::map<std::tuple<std::ptrdiff_t, std::string, std::string, std::string>, GatheredMeasure> by_probe;
  const auto add = [&](const ProbeRound& round) {
    if (only_test && round.test != *only_test) return;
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
    measure.first = readings_of(gathered.first);
    measure.recheck = readings_of(gathered.recheck);
    for (const auto& [pair, rates] : gathered.first) {
      if (!measure.first.contains(pair.first)) measure.untimed.push_back(pair.first);
    }
  }
  return measures;
}

}  // namespace gpuaccept::analysis
