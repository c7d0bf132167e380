#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "reporting/analysis/gpu_activity.hpp"
#include "reporting/analysis/probe_rates.hpp"
#include "reporting/analysis/statistics.hpp"
#include "reporting/compare/compare.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::acceptance {
namespace {

using analysis::Rate;

// What may differ from day to day, with no fault.
constexpr double least_gpu_change = 0.03;
constexpr double least_link_change = 0.05;
constexpr double least_temperature_change = 0.10;  // of the peak in C, so about 7 degrees
constexpr double least_noisy_change = 0.30;        // on CPUs, and for tiny work

struct Scale {
  std::string unit;
  double least_change = 0;
  bool more_is_better = true;
};

/// One quantity of one run.
struct Quantity {
  Scale scale;
  bool of_hosts = false;      ///< each is under its first rank
  std::map<int, Rate> rates;  ///< by rank; or of the whole job, under `whole_job`
};
using Quantities = std::map<std::string, Quantity>;
constexpr int whole_job = -1;

std::string workload_words(const Workload& workload) {
  return fmt::format(
      "{}{}, batch {}{}{}{}{}{}{}{}", workload.size == "tiny" ? "tiny " : "", workload.model,
      workload.batch_size_per_gpu, workload.precision.empty() ? "" : ", " + workload.precision,
      workload.gradient_buckets == "fp32" ? "" : ", " + workload.gradient_buckets + " buckets",
      workload.attention_fallback.empty() ? "" : ", unfused attention",
      workload.layers == 0 ? "" : fmt::format(", {} layers", workload.layers),
      workload.shard == "full" ? ", sharded" : "",
      workload.default_shape || workload.seq_length == 0 ? "" : fmt::format(", {} tokens", workload.seq_length),
      workload.default_shape ? "" : fmt::format(", {} classes", workload.num_classes));
}

void add_probes(const Results& results, Quantities& quantities) {
  for (const analysis::Measure& measure : analysis::measures_of(results)) {
    const auto test = std::ranges::find(results.training, measure.test, &TrainingTest::name);
    const std::string name = test != results.training.end() && measure.is_solo_step()
                                 ? "solo step of " + workload_words(test->workload)
                                 : (measure.size == "tiny" ? "tiny " : "") + measure.title();
    Quantity& quantity = quantities[name];
    const bool noisy = on_cpus(results.ranks) || measure.size == "tiny";
    quantity.scale = {std::string(measure.kind->rate_units), noisy ? least_noisy_change : least_gpu_change};
    for (const auto& [rank, reading] : measure.first) {
      quantity.rates.try_emplace(rank,
                                 measure.recheck.contains(rank) ? measure.recheck.at(rank).typical : reading.typical);
    }
  }
}

/// Of the first pass, and at its largest size: the size is part of a quantity's name, so unlike ones never meet.
void add_fabric(const FabricTest& test, double least_change, Quantities& quantities) {
  const auto mebibytes = [](std::int64_t bytes) {
    return fmt::format("{:.4g} MiB", static_cast<double>(bytes) / 0x1p20);
  };
  for (const PairTest& pair : test.pairs) {
    std::vector<double> rates = pair.sorted_seconds();
    for (double& rate : rates) rate = static_cast<double>(test.pair_bytes) / rate / 1e9;
    if (rates.empty() || !std::ranges::all_of(rates, [](double rate) { return rate > 0 && std::isfinite(rate); }))
      continue;
    const Rate rate = analysis::typical_rate(rates);
    Quantity& links = quantities["link to another host, " + mebibytes(test.pair_bytes)];
    links.scale = {"GB/s", least_change};
    for (const int rank : pair.ranks) {
      if (rate.value > links.rates[rank].value) links.rates[rank] = rate;
    }
  }
  for (const Sweep& sweep : test.sweeps) {
    if (sweep.sizes() == 0) continue;
    for (const std::vector<int>& group : sweep.groups()) {
      const GroupResult result = result_of(sweep, sweep.sizes() - 1, group);
      if (!(result.bus_bandwidth > 0)) continue;
      const bool whole = !is_inside_hosts(sweep.scope);
      const std::string name =
          fmt::format("{} {} {} ranks, {}", name_of(sweep.collective), whole ? "across" : "inside a host of",
                      group.size(), mebibytes(result.bytes));
      Quantity& quantity = quantities[name];
      quantity.scale = {"GB/s", least_change};
      quantity.of_hosts = !whole;
      Rate& best = quantity.rates[whole ? whole_job : group.front()];
      best.value = std::max(best.value, result.bus_bandwidth / 1e9);
    }
  }
}

Quantities quantities_of(const Results& results) {
  Quantities quantities;
  add_probes(results, quantities);
  if (!results.fabric.empty())
    add_fabric(results.fabric.front(), on_cpus(results.ranks) ? least_noisy_change : least_link_change, quantities);
  for (int rank = 0; rank < std::ssize(results.telemetry); ++rank) {
    const double peak = analysis::summarize_run(results, rank).max_temp_c.value_or(0);
    if (!(peak > 0) || !std::isfinite(peak)) continue;
    Quantity& temperature = quantities["peak temperature"];
    temperature.scale = {.unit = "C", .least_change = least_temperature_change, .more_is_better = false};
    temperature.rates[rank] = {peak};
  }
  return quantities;
}

/// What a rate belongs to. Both are empty for the whole job.
struct Owner {
  std::string name;
  std::string uuid;
};

/// There is an owner for each pair of rates, or the one pair is the whole job's.
void add_movements(Comparison& comparison, const std::string& what, const Scale& scale,
                   const std::vector<analysis::RatePair>& rates, const std::vector<Owner>& owners = {{}}) {
  comparison.measurements += static_cast<int>(rates.size());
  const auto add = [&](const Owner& owner, double before, const analysis::Shift& shift) {
    comparison.movements.push_back({what, owner.name, owner.uuid, before, before * (1 + shift.change), scale.unit,
                                    shift.change, shift.noise, (shift.change < 0) == scale.more_is_better});
  };
  const analysis::Shifts shifts = analysis::find_shifts(rates, scale.least_change);
  if (shifts.common) {
    const auto before = each_of(rates, [](const analysis::RatePair& pair) { return pair.before.value; });
    add({fmt::format("median of {}", rates.size())}, analysis::median(before), *shifts.common);
  }
  for (const auto& [place, shift] : shifts.apart) add(owners[place], rates[place].before.value, shift);
}

/// The mean over the repeats, which is the test's figure.
Rate throughput_rate(const analysis::Performance& test) {
  const std::vector<double> rates = each_of(test.repeats, &analysis::Repeat::samples_per_second);
  return {
      analysis::mean(rates),
      rates.size() < 2 ? 0 : analysis::relative_deviation(rates) / std::sqrt(static_cast<double>(rates.size() - 1))};
}

}  // namespace

void compare_parts(const Results& before, const Results& after, const std::vector<RankMatch>& matches,
                   Comparison& comparison) {
  Quantities old_quantities = quantities_of(before);
  std::vector<RankMatch> subjects = matches;
  subjects.push_back({whole_job, whole_job});
  for (const auto& [what, quantity] : quantities_of(after)) {
    const auto old = old_quantities.extract(what);
    if (!old) {
      comparison.not_compared.push_back(what + ", which only the new file has");
      continue;
    }
    std::vector<analysis::RatePair> rates;
    std::vector<Owner> owners;
    for (const auto& [old_rank, rank] : subjects) {
      if (!old.mapped().rates.contains(old_rank) || !quantity.rates.contains(rank)) continue;
      rates.push_back({old.mapped().rates.at(old_rank), quantity.rates.at(rank)});
      Owner& owner = owners.emplace_back();
      if (rank == whole_job) continue;
      const Rank& own = after.ranks[rank];
      owner = quantity.of_hosts ? Owner{own.host} : Owner{name_of_rank(after, rank), own.gpu_uuid};
    }
    add_movements(comparison, what, quantity.scale, rates, owners);
  }
  for (const auto& [what, quantity] : old_quantities)
    comparison.not_compared.push_back(what + ", which only the old file has");
}

void compare_energy(const EnergyFigures& before, const EnergyFigures& after, Comparison& comparison) {
  if (before.subject != after.subject)
    comparison.differences.push_back({"setting", "profiled", before.subject, after.subject});
  for (const ClockFigures& clock : after.clocks) {
    const auto old = std::ranges::find(before.clocks, clock.requested_clock_mhz, &ClockFigures::requested_clock_mhz);
    const std::string runs =
        "a warm run" + (clock.requested_clock_mhz ? fmt::format(" at {} MHz", *clock.requested_clock_mhz) : "");
    if (old == before.clocks.end()) {
      comparison.not_compared.push_back(runs + ", which only the new file has");
      continue;
    }
    const double least_change = std::max({least_gpu_change, old->spread.value_or(0), clock.spread.value_or(0)});
    const auto add = [&](const std::string& what, const std::string& unit, double then, double now) {
      const Scale scale{.unit = unit, .least_change = least_change, .more_is_better = false};
      const analysis::RatePair figures{.before = {then}, .after = {now}};
      if (then > 0 && now > 0) add_movements(comparison, what + runs, scale, {figures});
    };
    add("time of ", "s", old->seconds, clock.seconds);
    add("energy of ", "J", old->joules.value_or(0), clock.joules.value_or(0));
  }
}

void compare_tests(const Side& before, const Side& after, Comparison& comparison) {
  const auto timed_tests = [](const Side& side) {
    std::map<std::string, analysis::Performance> tests;
    for (analysis::Performance& test : Case(side.evidence, side.criteria).tests) {
      if (!test.repeats.empty()) tests[test.name] = std::move(test);
    }
    return tests;
  };
  std::map<std::string, analysis::Performance> old_tests = timed_tests(before);
  for (const auto& [name, test] : timed_tests(after)) {
    const auto old = old_tests.extract(name);
    if (!old) {
      comparison.not_compared.push_back(name + ", which only the new file has");
    } else if (const std::string unlike = analysis::workload_difference(old.mapped().workload, test.workload);
               !unlike.empty()) {
      comparison.differences.push_back(
          {"setting", "workload of " + name, workload_words(old.mapped().workload), workload_words(test.workload)});
      comparison.not_compared.push_back(fmt::format("{}, which differs in {}", name, unlike));
    } else {
      const bool noisy = !test.on_gpu || test.workload.size == "tiny";
      const analysis::RatePair rates{.before = throughput_rate(old.mapped()), .after = throughput_rate(test)};
      add_movements(comparison, "throughput of " + name, {"samples/s", noisy ? least_noisy_change : least_gpu_change},
                    {rates});
    }
  }
  for (const auto& [name, test] : old_tests) comparison.not_compared.push_back(name + ", which only the old file has");
}

}  // namespace gpuaccept::acceptance
