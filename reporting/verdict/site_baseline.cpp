
#include <fmt/format.h>

#include "reporting/analysis/probe_rates.hpp"
#include "reporting/analysis/statistics.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/verdict/judge.hpp"

namespace gpuaccept::acceptance {
namespace {

[[noreturn]] void no_baseline(const std::string& reason) {
  throw InputError("these results cannot be a baseline: " + reason);
}

void require_sound(const Evidence& evidence, const Verdict& verdict) {
  for (const Check& check : verdict.checks) {
    if (check.status == Status::fail) no_baseline(fmt::format("they fail {}; 'gpuaccept judge' tells why", check.id));
    if (check.id == rules::completion.id && check.status != Status::pass)
      no_baseline("the run did not finish: " + check.detail);
  }
  for (const Run& run : evidence.runs) {
    if (run.results.is_rehearsal()) no_baseline(run.file + " is a rehearsal on a shared GPU");
    if (first_event(run.results, EventKind::drill) != nullptr) no_baseline(run.file + " is a drill");
  }
  for (const Summary& summary : evidence.summaries) {
    if (summary.verdict == "fail" || summary.verdict == "incomplete") {
      no_baseline(summary.file + " sums up a run that did not pass; give that run's HDF5 file");
    }
  }
}

double to_six_digits(double value) { return std::stod(fmt::format("{:.6g}", value)); }

/// The median GPU's rate in each probe.
void add_probe_tables(Baseline& baseline, const Evidence& evidence) {
  std::map<std::pair<std::size_t, std::string>, std::vector<double>> rates;  // by table and key
  for (const Run& run : evidence.runs) {
    for (const analysis::Measure& measure : analysis::measures_of(run.results)) {
      for (const auto& [rank, reading] : measure.first) {
        const std::string& gpu_name = run.results.ranks[rank].gpu_name;
        if (gpu_name.empty() || measure.kind->rate_key.empty()) continue;
        if (baseline.find_probes(gpu_name, measure.size) == nullptr)
          baseline.probes.push_back({gpu_name, measure.size});
        const std::size_t table = baseline.find_probes(gpu_name, measure.size) - baseline.probes.data();
        rates[{table, std::string(measure.kind->rate_key)}].push_back(reading.typical.value);
      }
    }
  }
  for (const auto& [where, values] : rates) {
    baseline.probes[where.first].rates[where.second] = to_six_digits(analysis::median(values));
  }
}

}  // namespace

Baseline make_site_baseline(const Evidence& evidence, const Criteria& criteria, const Verdict& verdict) {
  require_sound(evidence, verdict);
  Baseline baseline;
  std::vector<std::map<int, std::vector<double>>> throughputs;  // [table][world size]: one for each group of hosts
  for (const analysis::Performance& test : Case(evidence, criteria).tests) {
    if (test.gpu_name.empty()) {
      no_baseline(test.name + (test.imported ? " names no GPU; give --gpu NAME" : " ran on more than one GPU model"));
    }
    if (baseline.find(test.gpu_name, test.workload) == nullptr) {
      baseline.tables.push_back({test.gpu_name, test.workload, {}});
      throughputs.emplace_back();
    }
    auto& by_size = throughputs.at(baseline.find(test.gpu_name, test.workload) - baseline.tables.data());
    for (const analysis::Performance& group : test.groups.empty() ? std::span(&test, 1) : std::span(test.groups)) {
      if (const auto throughput = group.samples_per_second()) by_size[test.world_size].push_back(*throughput);
    }
    if (test.world_size > 1 && !test.solo_throughputs.empty())
      by_size[1].push_back(analysis::median(test.solo_throughputs));
  }
  if (baseline.tables.empty()) no_baseline("they hold no training result");
  for (std::size_t table = 0; table < baseline.tables.size(); ++table) {
    for (const auto& [world_size, figures] : throughputs[table]) {
      baseline.tables[table].by_world_size[world_size] = {to_six_digits(analysis::median(figures))};
    }
  }
  add_probe_tables(baseline, evidence);
  return baseline;
}

}  // namespace gpuaccept::acceptance
