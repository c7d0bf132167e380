// Whether the job did what an acceptance must: `plan`, `set_aside` and `representative`.
#include <map>

#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

/// One check for the plan, and one for each of its rows that the allocation could not run.
Checks plan_of(const Results& results, const Criteria& /*criteria*/) {
  if (!results.from_accept()) return {};
  const PlanRecord& plan = results.plan;
  std::vector<std::string> missing;
  Checks left_out;
  for (const PlannedTest& planned : plan.tests) {
    if (!planned.unfit.empty()) {
      left_out.push_back(
          {.test = planned.name, .status = Status::not_applicable, .detail = planned.row + ": " + planned.unfit});
    } else if (const TrainingTest* test = training_named(results, planned.name);
               test == nullptr || !ran_to_the_end(*test)) {
      missing.push_back(planned.name);
    }
  }
  const std::size_t fitting = plan.tests.size() - left_out.size();
  Check whole{.status = Status::pass, .detail = fmt::format("'{}': {} ran", plan.name, counted(fitting, "test"))};
  if (fitting == 0) whole = {.detail = "the run ended before its tests were planned"};
  if (!missing.empty()) whole = {.detail = fmt::format("'{}' lacks {}", plan.name, first_few(missing))};
  left_out.insert(left_out.begin(), whole);
  return left_out;
}

Checks set_aside_in(const Results& results, const Criteria& /*criteria*/) {
  if (results.set_aside.empty()) return {};
  Check check{.status = Status::fail,
              .detail = first_few(
                  each_of(results.set_aside, [](const SetAside& node) { return node.host + ": " + node.reason; })),
              .advice =
                  "The job went on without these nodes, so they missed the rest of the plan. Repair them, and retest "
                  "them with a good node.",
              .clears_the_rest = true,
              .across_hosts = true};
  for (const SetAside& node : results.set_aside) blame_host(check, node.host);
  return check;
}

std::optional<Check> mixed_gpu_models(const Results& results) {
  std::map<std::string, int> counts;
  for (const Rank& rank : results.ranks) {
    if (rank.has_gpu()) ++counts[rank.gpu_name];
  }
  if (counts.size() < 2) return std::nullopt;
  const std::string usual = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  std::vector<int> odd;
  for (int rank = 0; rank < std::ssize(results.ranks); ++rank) {
    if (results.ranks[rank].has_gpu() && results.ranks[rank].gpu_name != usual) odd.push_back(rank);
  }
  return Check{.parts = {part_of_ranks(Part::Kind::gpu, results, odd)},
               .detail = fmt::format("GPU models are mixed: {} beside {}", results.ranks[odd.front()].gpu_name, usual),
               .advice = "The slowest model sets the pace and hides the others' faults. Test each model by itself."};
}

Checks unrepresentative_run(const Results& results, const Criteria& /*criteria*/) {
  Checks checks;
  if (const Event* drill = first_event(results, EventKind::drill))
    checks.push_back({.detail = "a drill never passes: " + drill->message, .advice = "Rerun without --inject."});
  checks.add(mixed_gpu_models(results));
  return checks;
}

Checks tiny_model_check(bool tiny, const Criteria& criteria) {
  if (!tiny || criteria.policy.enabled(allow_tiny_model)) return {};
  return Check{.detail = "only a full-size model loads a GPU"};
}

Checks summaries_of_runs_that_did_not_pass(const Case& the_case) {
  Checks checks;
  for (const Summary& summary : the_case.evidence.summaries) {
    if (summary.verdict != "fail" && summary.verdict != "incomplete") continue;
    checks.push_back({.detail = summary.file + " sums up a run that did not pass",
                      .advice = "Judge that run's HDF5 file, which holds the evidence that its summary lacks."});
  }
  return checks;
}

}  // namespace

const Rule rules::plan{.id = "plan",
                       .need = Need::for_accept,
                       .retest = {Redo::whole_plan, Load::any},
                       .source = Source::ours,
                       .of_run = plan_of};

const Rule rules::set_aside{.id = "set_aside",
                            .need = Need::wherever_given,
                            .retest = {Redo::plan_on_node, Load::any},
                            .source = Source::ours,
                            .of_run = set_aside_in};

/// It gives a check only for evidence that must never pass.
const Rule rules::representative{
    .id = "representative",
    .need = Need::wherever_given,
    .retest = {Redo::never, Load::any},
    .source = Source::ours,
    .of_run = unrepresentative_run,
    .of_test = [](const analysis::Performance& test,
                  const Case& the_case) { return tiny_model_check(test.workload.size != "full", the_case.criteria); },
    .of_other_files = summaries_of_runs_that_did_not_pass,
    .of_energy =
        [](const EnergyCase& the_case) { return tiny_model_check(the_case.profile.tiny_model, the_case.criteria); },
};

}  // namespace gpuaccept::acceptance
