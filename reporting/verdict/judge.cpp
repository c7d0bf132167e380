#include "reporting/verdict/judge.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "reporting/criteria/hardware.hpp"
#include "reporting/evidence/combine.hpp"
#include "reporting/rules/findings.hpp"
#include "reporting/rules/rules.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/verdict/inputs.hpp"
#include "reporting/verdict/retest.hpp"

namespace gpuaccept::acceptance {
namespace {

/// `for_accept` is required only of what that command measured.
enum class Need { optional, for_acceptance, for_accept };

struct Rule {
  std::string_view id;
  Need need;
  Checks (*apply)(const Case&);
  bool of_speed = false;  ///< it rests on how fast something ran, which a shared GPU does not show
};

/// In the order in which they are shown.
constexpr std::array all_rules{
    Rule{"gpu_present", Need::for_acceptance, check_gpu_present},
    Rule{"inventory", Need::for_accept, check_inventory},
    Rule{"representative", Need::optional, check_representative},
    Rule{"completion", Need::for_acceptance, check_completion_and_logs},
    Rule{"plan", Need::for_accept, check_plan},
    Rule{"communication", Need::for_acceptance, check_communication_and_logs},
    Rule{"throughput", Need::optional, check_throughput, true},
    Rule{"scaling_efficiency", Need::for_acceptance, check_scaling_efficiency, true},
    Rule{"step_time", Need::optional, check_step_time, true},
    Rule{"stability", Need::for_acceptance, check_stability, true},
    Rule{"step_drift", Need::for_acceptance, check_step_drift, true},
    Rule{"step_jitter", Need::optional, check_step_jitter, true},
    Rule{"slow_group", Need::optional, check_slow_group, true},
    Rule{"input_consistency", Need::optional, check_input_consistency},
    Rule{"utilization", Need::for_acceptance, check_utilization, true},
    Rule{"temperature", Need::for_acceptance, check_temperature},
    Rule{"hardware_errors", Need::for_acceptance, check_hardware_errors},
    Rule{"memory_growth", Need::optional, check_memory_growth},
    Rule{"transport", Need::optional, check_transport, true},
    Rule{"fabric", Need::for_accept, check_fabric, true},
    Rule{"straggler", Need::for_acceptance, check_straggler, true},
    Rule{"floor", Need::for_accept, check_floor, true},
    Rule{"integrity", Need::for_acceptance, check_integrity_and_logs},
};

bool was_judged(const Check& check) {
  return check.status == Status::pass || check.status == Status::warn || check.status == Status::fail;
}

Scope scope_of(const Evidence& evidence) {
  if (!std::ranges::all_of(evidence.runs, &Results::sweeps_only, &Run::results)) return Scope::acceptance;
  return evidence.summaries.empty() ? Scope::partial : Scope::performance;
}

bool is_about_summary(const Check& check, const Case& the_case) {
  const auto test = std::ranges::find(the_case.tests, check.test, &analysis::Performance::name);
  return test != the_case.tests.end() && test->imported;
}

void apply_rule(const Rule& rule, const Case& the_case, Verdict& verdict) {
  Checks checks = rule.apply(the_case);
  if (rule.of_speed && std::ranges::any_of(the_case.evidence.runs, &Results::is_rehearsal, &Run::results)) {
    for (Check& check : checks) check = {.test = check.test, .detail = "not judged on a shared GPU"};
  }
  const bool needed = rule.need == Need::for_acceptance ||
                      (rule.need == Need::for_accept &&
                       std::ranges::any_of(the_case.evidence.runs, &Results::from_accept, &Run::results));
  if (needed && verdict.scope == Scope::acceptance) {
    // A summary that is given beside a run neither stands in for the run's own check nor holds the run back.
    bool covered = false;
    for (Check& check : checks) {
      if (is_about_summary(check, the_case)) continue;
      check.required = true;
      covered = true;
    }
    if (!covered) checks.push_back({.required = true, .detail = "nothing in the results measures it"});
  }
  if (needed) {
    const auto unmeasured = [](const Check& check) { return check.status == Status::not_measured; };
    if (checks.empty() || std::ranges::any_of(checks, unmeasured)) verdict.not_checked.emplace_back(rule.id);
  }
  for (Check& check : checks) {
    check.id = rule.id;
    // In no scope may a job pass that ran on CPUs, or did not finish.
    const bool of_the_job = rule.id == "gpu_present" || rule.id == "completion" || rule.id == "communication";
    if (of_the_job && verdict.scope != Scope::acceptance && !the_case.evidence.runs.empty()) check.required = true;
    verdict.checks.push_back(std::move(check));
  }
}

/// No fault in a log may leave the verdict untouched, even where no rule took it up.
void count_leftover_findings(Verdict& verdict) {
  for (const Finding& finding : verdict.findings) {
    const Status status = finding.fails ? Status::fail : Status::warn;
    const auto counts_it = [&](const Check& check) {
      return check.id == finding.check && (check.status == status || check.status == Status::fail);
    };
    if (std::ranges::any_of(verdict.checks, counts_it)) continue;
    Check check{.id = finding.check, .status = status, .detail = "found in the logs:", .advice = "See each finding."};
    for (const Finding& like : verdict.findings) {
      if (like.check != finding.check || like.fails != finding.fails) continue;
      check.detail.append(" ").append(like.id);
      check.ranks.insert(check.ranks.end(), like.ranks.begin(), like.ranks.end());
      check.hosts.insert(check.hosts.end(), like.hosts.begin(), like.hosts.end());
    }
    blame(check, {}, {});  // sorts them, and drops repeats
    std::erase(verdict.not_checked, check.id);
    verdict.checks.push_back(std::move(check));
  }
}

/// Outside an acceptance no one check is required, but evidence on which nothing could be judged must not pass.
void require_something_judged(Verdict& verdict) {
  const auto counts = [&](const Check& check) {
    return verdict.scope == Scope::partial || check.id == "throughput" || check.id == "scaling_efficiency";
  };
  if (std::ranges::any_of(verdict.checks, [&](const Check& check) { return counts(check) && was_judged(check); }))
    return;
  const bool speed = verdict.scope == Scope::performance;
  verdict.checks.push_back(
      {.id = "evidence",
       .required = true,
       .detail = speed ? "neither throughput nor scaling efficiency could be judged" : "nothing could be judged"});
}

std::vector<TestFigures> figures_of(const Case& the_case, const Checks& checks) {
  std::map<std::string, std::optional<double>> efficiency_by_test;
  for (const Check& check : checks) {
    if (check.id == "scaling_efficiency") efficiency_by_test[check.test] = check.value;
  }
  std::vector<TestFigures> rows;
  for (const analysis::Performance& test : the_case.tests) {
    if (test.repeats.empty()) continue;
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
                    .scaling_efficiency = efficiency_by_test[test.name],
                    .joules_per_sample = test.joules_per_sample,
                    .exposed_communication_seconds = test.exposed_seconds};
    if (test.flops_per_step > 0) {
      row.tflops = test.flops_per_step / row.step_seconds / 1e12;
      if (const auto peak = peak_of(test.gpu_name))
        row.share_of_peak = *row.tflops / peak->tflops_in(test.workload.precision);
    }
    for (const analysis::Repeat& repeat : test.repeats) row.total_seconds += repeat.total_seconds;
    rows.push_back(std::move(row));
  }
  return rows;
}

Verdict judge_together(const Evidence& evidence, const Criteria& criteria) {
  const Case the_case{evidence, criteria, combine_tests(evidence, criteria.policy)};
  Verdict verdict{.scope = scope_of(evidence),
                  .findings = findings_of(evidence),
                  .inputs = inputs_of(evidence),
                  .overrides = criteria.policy.overrides()};
  for (const Rule& rule : all_rules) apply_rule(rule, the_case, verdict);
  judge_surveys(the_case, verdict);
  count_leftover_findings(verdict);
  if (verdict.scope != Scope::acceptance) require_something_judged(verdict);
  advise_on_throughput(verdict.checks, the_case);
  verdict.tests = figures_of(the_case, verdict.checks);
  verdict.outcome = outcome_of(verdict.checks);

  for (const analysis::Performance& test : the_case.tests) {
    if (test.workload.attention_fallback.empty()) continue;
    verdict.notes.push_back(test.name + " ran unfused attention, which is slower, because " +
                            test.workload.attention_fallback);
  }
  const auto in_site_baseline = [&](const analysis::Performance& test) {
    return criteria.site.find(test.gpu_name, test.workload) != nullptr;
  };
  if (!criteria.site.tables.empty() && std::ranges::none_of(the_case.tests, in_site_baseline)) {
    verdict.notes.emplace_back(
        "The site baseline was not used for training: it has no table for this GPU and workload.");
  }
  return verdict;
}

Verdict judge_by(const Evidence& evidence, const Criteria& criteria) {
  if (!has_retest(evidence)) return judge_together(evidence, criteria);
  Verdict verdict =
      judge_with_retests(evidence, criteria, [&](const Evidence& part) { return judge_together(part, criteria); });
  count_leftover_findings(verdict);
  const auto place = [](const Check& check) { return std::ranges::find(all_rules, check.id, &Rule::id); };
  std::ranges::stable_sort(verdict.checks, {}, place);
  verdict.outcome = outcome_of(verdict.checks);
  return verdict;
}

/// Its speeds would be taken for repeats, peers or retests of the others'.
void refuse_rehearsal_among_others(const Evidence& evidence) {
  const auto rehearsal = std::ranges::find_if(evidence.runs, &Results::is_rehearsal, &Run::results);
  if (rehearsal == evidence.runs.end() || evidence.runs.size() + evidence.summaries.size() == 1) return;
  throw InputError(rehearsal->file + " is a rehearsal on a shared GPU (--share-gpu); judge it without other results");
}

}  // namespace

Verdict judge(const Evidence& evidence, const Criteria& criteria) {
  refuse_rehearsal_among_others(evidence);
  Verdict verdict = judge_by(evidence, criteria);
  if (!verdict.overrides.empty() || !criteria.site.empty()) {
    verdict.built_in_outcome = judge_by(evidence, Criteria{}).outcome;
  }
  return verdict;
}

Outcome outcome_of(const std::vector<Check>& checks) {
  Outcome outcome = Outcome::pass;
  for (const Check& check : checks) {
    if (check.status == Status::fail) return Outcome::fail;
    if (check.status == Status::not_measured && check.required) outcome = Outcome::incomplete;
    if (check.status == Status::warn) outcome = std::max(outcome, Outcome::warn);
  }
  return outcome;
}

}  // namespace gpuaccept::acceptance
