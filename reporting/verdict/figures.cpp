// The measurements and remarks that are shown beside the verdict. They decide nothing.
#include <fmt/format.h>

#include "reporting/analysis/energy.hpp"
#include "reporting/analysis/probe_rates.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/evidence/benchmarks.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/expectations.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/judge.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

std::vector<TestFigures> figures_of(const Case& the_case, const std::vector<PartResult>& results) {
  std::set<std::string> scaled;
  for (const PartResult& result : results) {
    if (result.id == rules::scaling_efficiency.id && result.value) scaled.insert(result.test);
  }
  std::vector<TestFigures> rows;
  for (const analysis::Performance& test : the_case.tests) {
    if (test.repeats.empty()) continue;
    TestFigures row = figures_of_test(test);
    // The table keeps the playbook's figure, which the slowest GPU lowers too.
    if (const auto single = single_gpu_throughput(test, the_case.tests, the_case.criteria.site);
        single && scaled.contains(test.name))
      row.scaling_efficiency = row.samples_per_second / test.world_size / single->samples_per_second;
    rows.push_back(std::move(row));
  }
  return rows;
}

bool has_training_table(const Case& the_case) {
  return std::ranges::any_of(the_case.tests, [&](const analysis::Performance& test) {
    return the_case.criteria.site.find(test.gpu_name, test.workload) != nullptr;
  });
}

std::vector<std::string> notes_on(const Case& the_case) {
  std::vector<std::string> notes;
  for (const analysis::Performance& test : the_case.tests) {
    if (test.workload.attention_fallback.empty()) continue;
    notes.push_back(test.name + " ran unfused attention, which is slower, because " + test.workload.attention_fallback);
  }
  const Baseline& site = the_case.criteria.site;
  if (!site.empty() && !site_baseline_applies(the_case)) {
    notes.emplace_back("The site baseline was not used: none of its tables is for these GPUs and workloads.");
  } else if (!site.tables.empty() && !has_training_table(the_case)) {
    notes.emplace_back("The site baseline was not used for training: it has no table for this GPU and workload.");
  }
  return notes;
}

std::vector<std::string> headline_of(const Verdict& verdict, const Results& results, const Measures& measures) {
  std::vector<std::string> figures;
  for (const analysis::Measure& measure : measures) {
    const bool is_headline = measure.kind->name == "gemm_bf16" || measure.kind->name == "memory";
    if (!is_headline || !measure.test.empty() || measure.first.empty() || measure.size != "full") continue;
    const double rate = analysis::median(
        transformed(values_of(measure.first), [](const analysis::Reading& each) { return each.typical.value; }));
    figures.push_back(fmt::format("{} {:.4g} {} for each GPU", measure.title(), rate, measure.kind->rate_units));
  }
  if (const GroupResult all = results.fabric.empty()
                                  ? GroupResult{}
                                  : analysis::result_of_all(results.fabric.front(), Collective::all_reduce);
      all.bus_bandwidth > 0)
    figures.push_back("all-reduce " + rate_text(all.bus_bandwidth));
  if (!verdict.tests.empty()) {
    const TestFigures& largest = *std::ranges::max_element(verdict.tests, {}, &TestFigures::world_size);
    figures.push_back(fmt::format("{} {} samples/s on {}", largest.workload.model, grouped(largest.samples_per_second),
                                  counted(largest.world_size, "rank")));
  }
  constexpr double long_enough_seconds = 600;
  if (verdict.goodput && verdict.goodput->seconds >= long_enough_seconds)
    figures.push_back(
        fmt::format("goodput {:.1f}% of {}", 100 * verdict.goodput->share(), duration_of(verdict.goodput->seconds)));
  return figures;
}

}  // namespace

TestFigures figures_of_test(const analysis::Performance& test) {
  TestFigures row{.name = test.name,
                  .workload = test.workload,
                  .gpu_name = test.gpu_name,
                  .device = test.device,
                  .backend = test.backend,
                  .world_size = test.world_size,
                  .groups = std::max(1, static_cast<int>(test.groups.size())),
                  .repeats = static_cast<int>(test.repeats.size()),
                  .step_seconds = test.step_seconds().value_or(0),
                  .samples_per_second = test.samples_per_second().value_or(0),
                  .joules_per_sample = test.joules_per_sample,
                  .exposed_communication_seconds = test.exposed_seconds,
                  .dropped_share = test.dropped_share,
                  .from_later_file = test.from_later_file,
                  .file = test.file};
  if (test.flops_per_step > 0) {
    row.tflops = test.flops_per_step / row.step_seconds / 1e12;
    const auto peak = peak_of(test.gpu_name);
    if (const auto most = peak ? peak->tflops_in(test.workload.precision) : std::nullopt)
      row.share_of_peak = *row.tflops / *most;
  }
  for (const analysis::Repeat& repeat : test.repeats) row.total_seconds += repeat.total_seconds;
  return row;
}

bool site_baseline_applies(const Case& the_case) {
  const Baseline& site = the_case.criteria.site;
  if (site.empty()) return false;
  std::set<std::string> models;
  for (const Run* run : the_case.evidence.results_files()) {
    for (const Rank& rank : run->results.ranks) {
      const bool has_own_figures = site.gpus.contains(board_name(rank)) || site.hosts.contains(node_name(rank.host));
      if (run->results.from_node_check() && has_own_figures) return true;
      models.insert(rank.gpu_name);
    }
  }
  for (const InputSummary& input : the_case.evidence.logs.inputs) {
    if (!input.nccl_tests) continue;
    for (const NcclTestsRun& run : input.nccl_tests->runs)
      models.insert(run.gpu_name.empty() ? the_case.evidence.gpu_name : run.gpu_name);
  }
  const auto is_for_these_gpus = [&](const auto& table) {
    return std::ranges::any_of(models, [&](const std::string& model) { return same_gpu(table.gpu_name, model); });
  };
  return has_training_table(the_case) || std::ranges::any_of(site.probes, is_for_these_gpus) ||
         std::ranges::any_of(site.collectives, is_for_these_gpus);
}

void add_figures(Verdict& verdict, const Case& the_case) {
  const Evidence& evidence = the_case.evidence;
  verdict.tests = figures_of(the_case, verdict.parts);
  verdict.notes = notes_on(the_case);
  append(verdict.notes, notes_on_benchmarks(evidence));
  for (const Run& run : evidence.standalone) {
    if (run.results.energy) verdict.energy.emplace_back(analysis::energy_figures(run.results)).file = run.file;
  }
  if (verdict.scope != Scope::acceptance) return;
  std::vector<const Run*> runs = in_order_of_time(evidence);
  std::erase_if(runs, [](const Run* run) { return !run->continued_in.empty(); });
  const Run* largest = std::ranges::max(runs, {}, [](const Run* run) { return run->results.ranks.size(); });
  verdict.headline = headline_of(verdict, largest->results, the_case.measures_in(*largest));
}

}  // namespace gpuaccept::acceptance
