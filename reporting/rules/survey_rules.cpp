#include "reporting/analysis/energy.hpp"
#include "reporting/rules/energy_rules.hpp"
#include "reporting/rules/findings.hpp"

namespace gpuaccept::acceptance {
namespace {

/// What `preflight` found besides an inventory.
void add_checks_of_survey(const Run& survey, Checks& checks) {
  for (const Event& event : survey.results.events) {
    const bool stopped = event.kind == EventKind::stopped_by_signal;
    Check& check = checks.emplace_back(Check{.id = "completion",
                                             .status = stopped ? Status::not_measured : Status::fail,
                                             .required = true,
                                             .detail = event.message});
    if (event.rank >= 0) blame(check, survey.results, {event.rank});
  }
  for (const SetupFinding& finding : survey.results.inventory.setup) {
    Check& check = checks.emplace_back(Check{.id = finding.id,
                                             .required = true,
                                             .source = Source::ours,
                                             .detail = finding.detail,
                                             .advice = finding.advice});
    for (const Status status : {Status::pass, Status::warn, Status::fail, Status::not_applicable}) {
      if (finding.status == name_of(status)) check.status = status;
    }
    if (falls_short(check.status)) check.hosts = {survey.results.ranks.front().host};
  }
}

/// A profile has rules of its own, and shares only those that read the GPUs' identities and sensors.
Checks checks_of_profile(const Run& profile, const EnergyFigures& figures, const Criteria& criteria) {
  const Evidence alone{.runs = {profile}};
  const Case its_case{alone, criteria, {}};
  Checks checks{check_gpu_present(its_case).at(0)};
  checks[0].id = "gpu_present";
  checks[0].required = true;
  if (checks[0].status == Status::pass) checks[0].detail.clear();  // it speaks of ranks
  for (Check& check : check_energy_profile(profile.results, figures, criteria.policy))
    checks.push_back(std::move(check));
  checks.emplace_back(check_temperature(its_case).at(0)).id = "temperature";
  checks.emplace_back(check_hardware_errors(its_case).at(0)).id = "hardware_errors";
  return checks;
}

}  // namespace

void judge_surveys(const Case& the_case, Verdict& verdict) {
  for (const Run& survey : the_case.evidence.surveys) {
    Checks checks;
    if (survey.results.energy) {
      verdict.energy.push_back(analysis::energy_figures(survey.results));
      verdict.energy.back().file = survey.file;
      checks = checks_of_profile(survey, verdict.energy.back(), the_case.criteria);
      for (const Finding& finding : findings_of(survey.results)) merge_finding(verdict.findings, finding);
    } else {
      add_checks_of_survey(survey, checks);
    }
    for (Check& check : checks) {
      name_the_run(check, the_case, survey);
      if (verdict.scope == Scope::partial && check.status != Status::not_measured)
        std::erase(verdict.not_checked, check.id);
      verdict.checks.push_back(std::move(check));
    }
  }
}

}  // namespace gpuaccept::acceptance
