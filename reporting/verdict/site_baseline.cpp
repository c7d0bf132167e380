
#include <fmt/format.h>

#include "reporting/analysis/probe_rates.hpp"
#include "reporting/analysis/statistics.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/host/host_rule.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/rules/suspects.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/judge.hpp"
#include "reporting/verdict/sound_parts.hpp"

namespace gpuaccept::acceptance {
namespace {

[[noreturn]] void no_baseline(const std::string& reason) {
  throw InputError("these results cannot be a baseline: " + reason);
}

void require_sound(const Evidence& evidence, const Verdict& verdict, const SoundParts& sound) {
  if (evidence.has_only_benchmarks()) {
    no_baseline(evidence.benchmarks.back().file +
                " is a benchmark, so nothing has checked its GPUs; give the results of 'accept' or 'run'");
  }
  for (const Check& check : sound.has_accepted_nodes() ? std::span<const Check>() : verdict.checks) {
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

std::vector<const Run*> runs_and_node_checks(const Evidence& evidence) {
  std::vector<const Run*> all = transformed(evidence.runs, [](const Run& run) { return &run; });
  for (const Run& run : evidence.standalone) {
    if (run.results.from_node_check()) all.push_back(&run);
  }
  return all;
}

/// The median GPU's rate in each probe.
void add_probe_tables(Baseline& baseline, const Evidence& evidence, const SoundParts& sound) {
  std::map<std::pair<std::size_t, std::string>, std::vector<double>> rates;  // by table and key
  for (const Run* run : runs_and_node_checks(evidence)) {
    for (const analysis::Measure& measure : analysis::measures_of(run->results)) {
      for (const auto& [rank, reading] : measure.first) {
        const std::string& gpu_name = run->results.ranks[rank].gpu_name;
        if (gpu_name.empty() || measure.kind->rate_key.empty() || !sound.includes(*run, {rank})) continue;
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

/// Of each run's first pass: the median group at each size that is large enough to show a rate, and the fastest rail.
void add_collective_tables(Baseline& baseline, const Evidence& evidence, const Criteria& criteria,
                           const SoundParts& sound) {
  std::map<std::tuple<std::string, Collective, int, int>, std::map<std::int64_t, std::vector<double>>> rates;
  for (const Run* run : runs_and_node_checks(evidence)) {
    const Results& results = run->results;
    if (results.fabric.empty() || on_cpus(results.ranks)) continue;
    const FabricTest& test = results.fabric.front();
    const analysis::FabricLimits limits = fabric_limits(criteria, results);
    const auto add = [&, &ranks = results.ranks](Collective collective, int first_rank, int hosts, int gpus,
                                                 std::int64_t bytes, double rate) {
      if (static_cast<double>(bytes) >= 0.99 * limits.least_bytes_for_rates && rate > 0)
        rates[{ranks[first_rank].gpu_name, collective, hosts, gpus}][bytes].push_back(rate / 1e9);
    };
    const auto hosts = static_cast<int>(analysis::rails_of(results.ranks).begin()->second.size());
    const double pair_rate = analysis::analyse_pairs(test, results.ranks, limits).fastest_rail_rate;
    if (sound.includes_most_of(*run)) add(Collective::all_reduce, 0, 2, 1, test.pair_bytes, pair_rate);
    for (const Sweep& sweep : test.sweeps) {
      if (sweep.scope != SweepScope::host && sweep.scope != SweepScope::job) continue;
      const int spanned = sweep.scope == SweepScope::job ? hosts : 1;
      for (const std::vector<int>& group : sweep.groups()) {
        if (!sound.includes(*run, group)) continue;
        for (std::size_t size = 0; size < sweep.sizes(); ++size) {
          const GroupResult result = result_of(sweep, size, group);
          add(sweep.collective, group.front(), spanned, static_cast<int>(group.size()) / spanned, result.bytes,
              result.bus_bandwidth);
        }
      }
    }
  }
  for (const auto& [shape, by_size] : rates) {
    const auto& [gpu_name, collective, hosts, gpus] = shape;
    CollectiveTable& table = baseline.collectives.emplace_back(CollectiveTable{gpu_name, collective, hosts, gpus});
    for (const auto& [bytes, values] : by_size) table.rates[bytes] = to_six_digits(analysis::median(values));
  }
}

/// For the hosts that the baseline has.
void add_host_figures(Baseline& baseline, const Results& results, const Policy& policy) {
  for (const auto& [host, figures] : undisturbed_figures(results, policy)) {
    const auto accepted = baseline.hosts.find(node_name(host));
    for (const analysis::HostFigure& figure : figures) {
      if (accepted == baseline.hosts.end() || figure.value <= 0) continue;
      double& lowest = accepted->second.figures.try_emplace(figure.key, INFINITY).first->second;
      lowest = std::min(lowest, to_six_digits(figure.value));
    }
  }
}

/// From the latest run that has them.
void add_accepted_parts(Baseline& baseline, const Evidence& evidence, const Policy& policy, const SoundParts& sound) {
  std::vector<const Run*> runs = evidence.results_files();
  std::ranges::stable_sort(runs, {}, [](const Run* run) { return run->results.provenance.start_time; });
  for (const Run* run : runs) {
    const Results& results = run->results;
    if (results.is_rehearsal() || first_event(results, EventKind::drill) != nullptr)
      no_baseline(run->file + " is a drill, or a rehearsal on a shared GPU");
    for (const HostInventory& host : results.inventory.hosts) {
      if (!host.gpus.empty() && sound.is_accepted(host.host))
        baseline.hosts[node_name(host.host)] = {static_cast<int>(host.gpus.size()), active_port_rates(host)};
    }
    add_host_figures(baseline, results, policy);
    for (std::size_t rank = 0; rank < results.telemetry.size(); ++rank) {
      const OptionalCount errors = uncorrected_in_its_life(results.telemetry[rank].before);
      if (!errors || board_name(results.ranks[rank]).empty() || !sound.is_accepted(results.ranks[rank].host)) continue;
      // The GPUs of one board share its serial number.
      OptionalCount& most = baseline.gpus[board_name(results.ranks[rank])].uncorrected_errors;
      most = std::max(most, OptionalCount(std::min<std::int64_t>(*errors, 1'000'000'000)));
    }
    for (const analysis::Measure& measure : analysis::measures_of(results, "")) {
      const std::vector<Suspect> suspects = review_peers(results, measure, policy).suspects;
      for (const auto& [rank, reading] : measure.first) {
        const std::string& board = board_name(results.ranks[rank]);
        // A GPU whose slowness was waived was accepted at that rate.
        const bool is_suspect = std::ranges::count(suspects, rank, &Suspect::rank) > 0 && !sound.is_waived(*run, rank);
        if (board.empty() || measure.kind->rate_key.empty() || is_suspect ||
            !sound.is_accepted(results.ranks[rank].host))
          continue;
        AcceptedGpu& gpu = baseline.gpus[board];
        if (std::exchange(gpu.size, measure.size) != measure.size) gpu.rates.clear();
        gpu.rates[measure.kind->rate_key] = to_six_digits(reading.typical.value);
      }
    }
  }
}

/// A waiver was written for what the acceptance showed, and must not take up whatever fails later. So it is bound to
/// the faults and the boards that it covered, and one that covered nothing is left behind.
Waivers waivers_as_applied(const Criteria& criteria, const Verdict& verdict) {
  Waivers bound;
  std::set<std::string> known;
  for (const PartResult& row : verdict.parts) {
    // The baseline has the number of GPUs that the host was accepted with, so one that is missing later is another.
    if (!row.waived || row.fault == "gpu.missing") continue;
    for (std::size_t at = 0; at < verdict.waivers.size(); ++at) {
      Waiver waiver = criteria.waivers[at];
      const WaiverUse& use = verdict.waivers[at];
      const bool is_its_part = waiver.host.empty() ? lower_case(waiver.serial) == lower_case(row.part.serial)
                                                   : waiver.host == node_name(row.hosts.front());
      const bool is_its_fault = waiver.check == row.id && use.faults.contains(row.fault);
      if (use.state != WaiverUse::State::applied || !is_its_part || !is_its_fault) continue;
      waiver.fault = row.fault;
      if (row.part.kind == Part::Kind::gpu && !row.part.serial.empty()) {
        waiver.host.clear();
        waiver.serial = row.part.serial;
      }
      if (known.insert(to_toml(Waivers{waiver})).second) bound.push_back(waiver);
    }
  }
  return bound;
}

}  // namespace

void add_node_figures(Baseline& baseline, const Evidence& evidence, const Criteria& criteria) {
  const Verdict verdict = criteria.waivers.empty() ? Verdict() : judge(evidence, criteria);
  const SoundParts all = SoundParts::whatever_failed(verdict);
  add_collective_tables(baseline, evidence, criteria, all);
  add_probe_tables(baseline, evidence, all);
  add_accepted_parts(baseline, evidence, criteria.policy, all);
  baseline.waivers = waivers_as_applied(criteria, verdict);
}

Baseline make_site_baseline(const Evidence& evidence, const Criteria& criteria, const Verdict& verdict) {
  const SoundParts sound(verdict);
  require_sound(evidence, verdict, sound);
  Baseline baseline;
  std::vector<std::map<int, std::vector<double>>> throughputs;  // [table][world size]: one for each group of hosts
  for (const analysis::Performance& test : Case(evidence, criteria).tests) {
    std::vector<const analysis::Performance*> groups;
    for (const analysis::Performance& group : test.groups.empty() ? std::span(&test, 1) : std::span(test.groups)) {
      if (sound.includes(test.file, group.hosts) && group.samples_per_second()) groups.push_back(&group);
    }
    if (groups.empty()) continue;
    if (test.gpu_name.empty()) {
      no_baseline(test.name + (test.imported ? " names no GPU; give --gpu NAME" : " ran on more than one GPU model"));
    }
    if (baseline.find(test.gpu_name, test.workload) == nullptr) {
      baseline.tables.push_back({test.gpu_name, test.workload, {}});
      throughputs.emplace_back();
    }
    auto& by_size = throughputs.at(baseline.find(test.gpu_name, test.workload) - baseline.tables.data());
    for (const analysis::Performance* group : groups)
      by_size[test.world_size].push_back(group->samples_per_second().value_or(0));
    // It is the median GPU's, which a few slow ones do not move. One GPU by itself would hold all the experts.
    if (test.world_size > 1 && !test.solo_throughputs.empty() && !has_experts(test.workload))
      by_size[1].push_back(analysis::median(test.solo_throughputs));
  }
  add_collective_tables(baseline, evidence, criteria, sound);
  if (baseline.empty() && !sound.has_accepted_nodes())
    no_baseline("they hold no training result, and no collective on GPUs");
  for (std::size_t table = 0; table < baseline.tables.size(); ++table) {
    for (const auto& [world_size, figures] : throughputs[table]) {
      baseline.tables[table].by_world_size[world_size] = {to_six_digits(analysis::median(figures))};
    }
  }
  add_probe_tables(baseline, evidence, sound);
  add_accepted_parts(baseline, evidence, criteria.policy, sound);
  baseline.waivers = waivers_as_applied(criteria, verdict);
  return baseline;
}

}  // namespace gpuaccept::acceptance
