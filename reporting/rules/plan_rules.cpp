// `plan` and `slow_group`.
#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "reporting/analysis/outliers.hpp"
#include "reporting/criteria/limits.hpp"
#include "reporting/rules/culprits.hpp"
#include "reporting/rules/rules.hpp"
#include "reporting/text/host_list.hpp"

namespace gpuaccept::acceptance {
namespace {

/// Each group in the repeat where it did best among its peers, so that the other repeats are its retests.
std::vector<analysis::Standing> standings_of_groups(const analysis::Performance& test) {
  std::vector<analysis::Standing> best;
  for (std::size_t repeat = 0; repeat < test.repeats.size(); ++repeat) {
    std::vector<analysis::Rate> rates;
    rates.reserve(test.groups.size());
    for (const analysis::Performance& group : test.groups) rates.push_back({group.repeats[repeat].samples_per_second});
    const std::vector<analysis::Standing> standings = analysis::compare_with_peers(rates);
    if (best.empty()) best = standings;
    for (std::size_t group = 0; group < best.size(); ++group) {
      if (standings[group].shortfall < best[group].shortfall) best[group] = standings[group];
    }
  }
  return best;
}

std::string name_of_group(const analysis::Performance& group) {
  const std::string hosts = slurm_host_list({group.hosts.begin(), group.hosts.end()});
  return group.world_size == 1 ? fmt::format("rank {} on {}", group.ranks.front(), hosts) : hosts;
}

Check slow_group_in(const analysis::Performance& test, const Policy& policy) {
  const std::vector<analysis::Standing> standings = standings_of_groups(test);
  const double worst = std::ranges::max(standings, {}, &analysis::Standing::shortfall).shortfall;
  if (!test.on_gpu && !policy.enabled("run.judge_speed_on_cpu")) {
    return {.status = Status::not_applicable, .value = worst, .detail = "not judged on CPUs"};
  }
  const Limit failing = limit(policy, "slow_group.fail_from", Status::fail, Crossed::at_or_above);
  const Limit warning = limit(policy, "slow_group.warn_from", Status::warn, Crossed::at_or_above);
  CulpritList culprits;
  std::vector<const analysis::Performance*> slow;
  for (std::size_t index = 0; index < standings.size(); ++index) {
    const analysis::Standing& standing = standings[index];
    // Healthy groups differ, and that can excuse a warning. It never excuses a failure.
    const bool warned = warning.crossed_by(standing.shortfall) && standing.shortfall > standing.spread;
    if (!warned && !failing.crossed_by(standing.shortfall)) continue;
    slow.push_back(&test.groups[index]);
    culprits.add(
        fmt::format("{} is {:.0f}% below the other groups", name_of_group(*slow.back()), 100 * standing.shortfall));
  }
  Check check{.detail = fmt::format("the slowest of {} groups", standings.size())};
  grade(check, worst, slow.empty() && warning.crossed_by(worst) ? std::vector{failing} : std::vector{failing, warning});
  if (slow.empty()) return check;
  check.detail = culprits.text();
  check.advice =
      "These groups were behind in every repeat. If straggler, temperature or fabric names one of their hosts, mend "
      "that. If not, look at what the group shares: its switch, its rack's power and its cooling.";
  blame_groups(check, slow);
  check.clears_the_rest = true;
  return check;
}

bool ran_to_the_end(const Results& results, const PlannedTest& planned) {
  const auto test = std::ranges::find(results.training, planned.name, &TrainingTest::name);
  if (test == results.training.end() || test->repeats() == 0) return false;
  for (std::size_t repeat = 0; repeat < test->repeats(); ++repeat) {
    if (test->steps_run[repeat] == 0 || test->steps_run[repeat] < test->steps_planned[repeat]) return false;
  }
  return true;
}

}  // namespace

void blame_groups(Check& check, const std::vector<const analysis::Performance*>& groups) {
  for (const analysis::Performance* group : groups) {
    check.ranks.insert(check.ranks.end(), group->ranks.begin(), group->ranks.end());
    check.hosts.insert(check.hosts.end(), group->hosts.begin(), group->hosts.end());
    check.groups.push_back(group->hosts);
  }
  blame(check, {}, {});  // sorts them, and drops repeats
}

Checks check_slow_group(const Case& the_case) {
  Checks checks;
  for (const analysis::Performance& test : the_case.tests) {
    if (test.groups.empty() || test.repeats.empty()) continue;
    Check& check = checks.emplace_back(slow_group_in(test, the_case.criteria.policy));
    check.test = test.name;
    check.unit = "fraction";
  }
  return checks;
}

Checks check_plan(const Case& the_case) {
  Checks checks;
  for (const Run& run : the_case.evidence.runs) {
    if (!run.results.from_accept()) continue;
    const PlanRecord& plan = run.results.plan;
    CulpritList missing;
    Checks left_out;
    for (const PlannedTest& planned : plan.tests) {
      if (!planned.unfit.empty()) {
        left_out.push_back(
            {.test = planned.name, .status = Status::not_applicable, .detail = planned.row + ": " + planned.unfit});
      } else if (!ran_to_the_end(run.results, planned)) {
        missing.add(planned.name);
      }
    }
    const std::size_t fitting = plan.tests.size() - left_out.size();
    const std::size_t earlier = checks.size();
    if (fitting > 0 && missing.empty()) {
      checks.push_back({.status = Status::pass,
                        .detail = fmt::format("'{}': {} test{} ran", plan.name, fitting, fitting == 1 ? "" : "s")});
    } else {
      checks.push_back({.detail = fitting == 0 ? "the run ended before its tests were planned"
                                               : fmt::format("'{}' lacks {}", plan.name, missing.text())});
    }
    checks.insert(checks.end(), left_out.begin(), left_out.end());
    for (std::size_t at = earlier; at < checks.size(); ++at) {
      checks[at].source = Source::ours;
      name_the_run(checks[at], the_case, run);
    }
  }
  return checks;
}

}  // namespace gpuaccept::acceptance
