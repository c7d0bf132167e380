// Whether the job did what an acceptance must: `plan`, `set_aside`, `coverage` and `representative`.
#include <map>

#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/coverage_limits.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

/// One row for the plan, and one for each of its tests that the allocation could not run.
Grades plan_of(const Results& results, const Criteria& /*criteria*/) {
  if (!results.from_accept()) return {};
  const PlanRecord& plan = results.plan;
  std::vector<std::string> missing;
  Grades left_out;
  for (const PlannedTest& planned : plan.tests) {
    if (!planned.unfit.empty()) {
      left_out.add({.test = planned.name,
                    .status = Status::not_applicable,
                    .detail = planned.row + ": " + planned.unfit,
                    .ranks = std::vector<int>{}});
    } else if (const TrainingTest* test = training_named(results, planned.name);
               test == nullptr || !ran_to_the_end(*test)) {
      missing.push_back(planned.name);
    }
  }
  const std::size_t fitting = plan.tests.size() - left_out.rows.size();
  PartResult whole{.status = Status::pass, .detail = fmt::format("'{}': {} ran", plan.name, counted(fitting, "test"))};
  if (!results.set_aside.empty()) whole.detail += " in the last attempt, and any others before it";
  if (fitting == 0) whole = {.detail = "the run ended before its tests were planned"};
  if (!missing.empty()) whole = {.detail = fmt::format("'{}' lacks {}", plan.name, first_few(missing))};
  Grades grades = whole;
  grades.add(left_out);
  return grades;
}

Grades set_aside_in(const Results& results, const Criteria& /*criteria*/) {
  Grades grades;
  for (const SetAside& node : results.set_aside) {
    grades.add({.status = Status::fail,
                .part = part_of_host(node.host),
                .detail = node.host + ": " + node.reason,
                .advice = "The job went on without these nodes, so they missed the rest of the plan. Repair them, and "
                          "retest them with a good node.",
                .conditions = {.across_hosts = true}});
  }
  return grades;
}

std::optional<PartResult> mixed_gpu_models(const Results& results) {
  std::map<std::string, int> counts;
  for (const Rank& rank : results.ranks) {
    if (rank.has_gpu()) ++counts[rank.gpu_name];
  }
  if (counts.size() < 2) return std::nullopt;
  const std::string usual = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  Part odd;  // the whole job is held back, and these ranks show why
  for (int rank = 0; rank < std::ssize(results.ranks); ++rank) {
    if (results.ranks[rank].has_gpu() && results.ranks[rank].gpu_name != usual) odd.ranks.insert(rank);
  }
  return PartResult{
      .part = odd,
      .detail = fmt::format("GPU models are mixed: {} beside {}", results.ranks[*odd.ranks.begin()].gpu_name, usual),
      .advice = "The slowest model sets the pace and hides the others' faults. Test each model by itself."};
}

Grades unrepresentative_run(const Results& results, const Criteria& /*criteria*/) {
  Grades grades;
  if (const Event* drill = first_event(results, EventKind::drill))
    grades.add({.detail = "a drill never passes: " + drill->message, .advice = "Rerun without --inject."});
  grades.add(mixed_gpu_models(results));
  return grades;
}

Grades tiny_model_gap(bool tiny, const Criteria& criteria) {
  if (!tiny || criteria.policy.enabled(allow_tiny_model)) return {};
  return PartResult{.detail = "only a full-size model loads a GPU"};
}

Grades tiny_probes_of_node(const Results& results, const Criteria& criteria) {
  const bool tiny = std::ranges::count(results.probes.rounds, "tiny", &ProbeRound::size) > 0;
  if (!tiny || criteria.policy.enabled(allow_tiny_model)) return {};
  return PartResult{.detail = "the probes were tiny, and only full-size ones load a GPU"};
}

Grades summaries_of_runs_that_did_not_pass(const Case& the_case) {
  Grades grades;
  for (const Summary& summary : the_case.evidence.summaries) {
    if (summary.verdict != "fail" && summary.verdict != "incomplete") continue;
    grades.add({.detail = summary.file + " sums up a run that did not pass",
                .advice = "Judge that run's HDF5 file, which holds the evidence that its summary lacks."});
  }
  return grades;
}

}  // namespace

const Rule rules::plan{.id = "plan",
                       .need = Need::for_accept,
                       .retest = {Redo::whole_plan, Load::any},
                       .source = Source::ours,
                       .of_run = plan_of};

const Rule rules::set_aside{.id = "set_aside",
                            .need = Need::wherever_given,
                            .retest = {Redo::whole_plan, Load::any},
                            .source = Source::ours,
                            .of_run = set_aside_in};

/// The judge makes its rows, from what all the runs together have left untested. See verdict/coverage.cpp.
const Rule rules::coverage{.id = "coverage",
                           .need = Need::wherever_given,
                           .retest = {Redo::never, Load::any},
                           .source = Source::ours,
                           .value = "What all the runs together must cover.",
                           .limits = {coverage_limits::nodes_together, coverage_limits::share_of_training,
                                      coverage_limits::share_to_show, coverage_limits::longest_to_show}};

/// It gives a row only for evidence that must never pass.
const Rule rules::representative{
    .id = "representative",
    .need = Need::wherever_given,
    .retest = {Redo::never, Load::any},
    .source = Source::ours,
    .of_run = unrepresentative_run,
    .of_test = [](const analysis::Performance& test,
                  const Case& the_case) { return tiny_model_gap(test.workload.size != "full", the_case.criteria); },
    .of_other_files = summaries_of_runs_that_did_not_pass,
    .of_energy =
        [](const EnergyCase& the_case) { return tiny_model_gap(the_case.profile.tiny_model, the_case.criteria); },
    .of_node = tiny_probes_of_node,
};

}  // namespace gpuaccept::acceptance
