#include "reporting/compare/quantities.hpp"

#include <cmath>

#include <fmt/format.h>

#include "reporting/analysis/gpu_activity.hpp"
#include "reporting/analysis/probe_rates.hpp"
#include "reporting/evidence/benchmarks.hpp"
#include "reporting/evidence/evidence.hpp"
#include "reporting/results/run_settings.hpp"

namespace gpuaccept::acceptance {
namespace {

using analysis::Rate;

std::string name_of_solo_step(const Results& results, const TrainingTest& test) {
  const std::string division = test.expert_ranks > 1 ? fmt::format(", experts on {} GPUs", test.expert_ranks) : "";
  return "solo step of " + workload_words(test.workload) + division +
         variable_words(variables_of_point(results, test.name));
}

void add_probes(const Results& results, Quantities& quantities) {
  for (const analysis::Measure& measure : analysis::measures_of(results)) {
    const auto test = std::ranges::find(results.training, measure.test, &TrainingTest::name);
    if (measure.is_solo_step() && test == results.training.end()) continue;  // taken midway, in this run alone
    const std::string name = test != results.training.end() && measure.is_solo_step()
                                 ? name_of_solo_step(results, *test)
                                 : (measure.size == "tiny" ? "tiny " : "") + measure.title();
    TrackedQuantity& quantity = quantities[name];
    const bool noisy = on_cpus(results.ranks) || measure.size == "tiny";
    quantity.scale = {std::string(measure.kind->rate_units), noisy ? least_noisy_change : least_gpu_change};
    quantity.computes = measure.kind->part == GpuPart::compute;
    quantity.follows_load = !measure.test.empty();
    for (const auto& [rank, reading] : measure.first) {
      quantity.rates.try_emplace(rank,
                                 measure.recheck.contains(rank) ? measure.recheck.at(rank).typical : reading.typical);
    }
  }
}

std::string mebibytes(std::int64_t bytes) { return fmt::format("{:.4g} MiB", static_cast<double>(bytes) / 0x1p20); }

/// Of the first pass, and at its largest size: the size is part of a quantity's name, so unlike ones never meet.
void add_fabric(const FabricTest& test, double least_change, Quantities& quantities) {
  for (const PairTest& pair : test.pairs) {
    std::vector<double> rates = pair.sorted_seconds();
    for (double& rate : rates) rate = static_cast<double>(test.pair_bytes) / rate / 1e9;
    if (rates.empty() || !std::ranges::all_of(rates, [](double rate) { return rate > 0 && std::isfinite(rate); }))
      continue;
    const Rate rate = analysis::typical_rate(rates);
    TrackedQuantity& links = quantities["link to another host, " + mebibytes(test.pair_bytes)];
    links.scale = {"GB/s", least_change};
    links.of = Part::Kind::adapter;
    for (const int rank : pair.ranks) {
      if (rate.value > links.rates[rank].value) links.rates[rank] = rate;
    }
  }
  for (const Sweep& sweep : test.sweeps) {
    const bool whole = is_of_whole_job(sweep.scope);
    if (sweep.sizes() == 0 || !(whole || is_inside_hosts(sweep.scope))) continue;
    for (const std::vector<int>& group : sweep.groups()) {
      const GroupResult result = result_of(sweep, sweep.sizes() - 1, group);
      if (!(result.bus_bandwidth > 0)) continue;
      const std::string name =
          fmt::format("{} {} {} ranks, {}", name_of(sweep.collective), whole ? "across" : "inside a host of",
                      group.size(), mebibytes(result.bytes));
      TrackedQuantity& quantity = quantities[name];
      quantity.scale = {"GB/s", least_change};
      quantity.of = whole ? Part::Kind::fleet : Part::Kind::host;
      Rate& best = quantity.rates[whole ? whole_job : group.front()];
      best.value = std::max(best.value, result.bus_bandwidth / 1e9);
    }
  }
}

/// A benchmark's collectives, each at its largest size, and under a name that has all of its settings.
void add_collective_points(const Results& results, double least_change, Quantities& quantities) {
  for (const FabricTest& test : results.fabric) {
    if (!test.complete || test.sweeps.empty() || test.sweeps.front().sizes() == 0) continue;
    const Sweep& sweep = test.sweeps.front();
    const std::vector<GroupResult> repeats = repeats_at(test, sweep.sizes() - 1);
    if (repeats.empty()) continue;
    const std::string name = fmt::format(
        "{} of {} in groups of {} ({}), {}{}", name_of(sweep.collective), sweep.type, sweep.groups().front().size(),
        sweep.grouping, mebibytes(repeats.front().bytes), variable_words(variables_of_point(results, test.name)));
    const auto rates = transformed(repeats, [](const GroupResult& each) { return each.bus_bandwidth / 1e9; });
    quantities[name] = {.scale = {"GB/s", least_change},
                        .of = Part::Kind::fleet,
                        .rates = {{whole_job, analysis::typical_rate(rates)}}};
  }
}

}  // namespace

std::string variable_words(const std::map<std::string, std::string>& variables) {
  std::string words;
  for (const auto& [name, value] : variables) words += fmt::format(", {}={}", name, value);
  return words;
}

std::string workload_words(const Workload& workload) {
  return fmt::format(
      "{}{}, batch {}{}{}{}{}{}{}{}{}{}", workload.size == "tiny" ? "tiny " : "", workload.model,
      workload.batch_size_per_gpu, workload.precision.empty() ? "" : ", " + workload.precision,
      workload.gradient_buckets == "fp32" ? "" : ", " + workload.gradient_buckets + " buckets",
      workload.attention_fallback.empty() ? "" : ", unfused attention",
      workload.layers == 0 ? "" : fmt::format(", {} layers", workload.layers),
      workload.shard == "full" ? ", sharded" : "", workload.checked ? ", checked" : "",
      workload.default_shape || workload.seq_length == 0 ? "" : fmt::format(", {} tokens", workload.seq_length),
      workload.default_shape ? "" : fmt::format(", {} classes", workload.num_classes),
      recipe_flags(workload).empty() ? "" : "," + recipe_flags(workload));
}

Quantities quantities_of(const Results& results) {
  Quantities quantities;
  add_probes(results, quantities);
  const double least_fabric_change = on_cpus(results.ranks) ? least_noisy_change : least_link_change;
  if (results.from_benchmark()) {
    add_collective_points(results, least_fabric_change, quantities);
  } else if (!results.fabric.empty()) {
    add_fabric(results.fabric.front(), least_fabric_change, quantities);
  }
  for (int rank = 0; rank < std::ssize(results.telemetry); ++rank) {
    const double peak = analysis::summarize_run(results, rank).max_temp_c.value_or(0);
    if (!(peak > 0) || !std::isfinite(peak)) continue;
    TrackedQuantity& temperature = quantities["peak temperature"];
    temperature.scale = {.unit = "C", .least_change = least_temperature_change, .more_is_better = false};
    temperature.follows_load = true;
    temperature.rates[rank] = {peak};
  }
  return quantities;
}

}  // namespace gpuaccept::acceptance
