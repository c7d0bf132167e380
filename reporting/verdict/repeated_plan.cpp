#include "reporting/verdict/repeated_plan.hpp"

#include "reporting/rules/coverage_limits.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/load.hpp"

namespace gpuaccept::acceptance {
namespace {

double longest_planned_seconds(const std::vector<PlannedTest>& tests) {
  double seconds = 0;
  for (const PlannedTest& planned : tests) seconds = std::max(seconds, is_soak(planned.name) ? 0 : planned.seconds);
  return seconds;
}

/// The ladder is fitted to each allocation, so two runs of one plan have different tests. A soak goes by its credit.
bool plans_again(const std::vector<const Run*>& attempts, const std::string& toml,
                 const std::vector<PlannedTest>& tests, double share) {
  std::vector<PlannedTest> again;
  for (const Run* attempt : attempts) append(again, attempt->results.plan.tests);
  const auto is_planned_again = [&](const PlannedTest& planned) {
    return !planned.unfit.empty() || is_soak(planned.name) || std::ranges::any_of(again, [&](const PlannedTest& each) {
      return each.row == planned.row && each.unfit.empty() && each.seconds >= planned.seconds;
    });
  };
  const bool same_text = !toml.empty() && toml == attempts.back()->results.plan.toml;
  const bool same_plan = same_text && longest_planned_seconds(again) >= share * longest_planned_seconds(tests);
  return same_plan || std::ranges::all_of(tests, is_planned_again);
}

bool trains_again(const std::vector<const Run*>& attempts, const TrainingTest& test, double share) {
  return std::ranges::any_of(attempts, [&](const Run* attempt) {
    if (is_soak(test.name)) return seconds_under_load(attempt->results, {&test, 1}) > 0;
    return trains_as_long(attempt->results, test, share);
  });
}

}  // namespace

std::string objection_to_plan(const Table& table, const Row& row, const std::vector<const Run*>& attempts,
                              double owed_soak_seconds) {
  const Results& first = row.run->results;
  const Run& last = *attempts.back();
  const double share = table.policy().value(coverage_limits::share_of_training);
  // A job that was interrupted through no node's fault has only to finish.
  const bool only_goes_on = job_of(last) == job_of(*row.run) && row.part.hosts.empty();
  std::vector<PlannedTest> tests = first.plan.tests;
  std::erase_if(tests, [&](const PlannedTest& planned) {
    const TrainingTest* test = training_named(first, planned.name);
    return only_goes_on && test != nullptr && ran_to_the_end(*test);
  });
  const auto is_trained_again = [&](const TrainingTest& test) { return trains_again(attempts, test, share); };
  if (!last.results.from_accept() || !plans_again(attempts, first.plan.toml, tests, share) ||
      !(only_goes_on || std::ranges::all_of(first.training, is_trained_again)))
    return "the retest must run the whole plan, for as long";

  const double whole_seconds = planned_soak_seconds(first);
  // A node that lacks hours of the soak which all owe gets a gap for them, so they need not keep its failure standing.
  const bool is_owed_by_all = whole_seconds <= owed_soak_seconds;
  const SoakWork work(table.delivery.last_attempt(*row.run), table.delivery);
  for (const std::string& host : row.hosts) {
    if (const double had = table.soaks.seconds_of(host, work); !is_owed_by_all && had < share * whole_seconds)
      return fmt::format("{} has had {} of the {} soak", host, duration_of(had), duration_of(whole_seconds));
    if (row.status != Status::fail || only_goes_on) continue;
    // The hours that led up to a failure cannot show that it is mended.
    const double seconds_to_fail = table.soaks.seconds_in_last_attempt(*row.run, host);
    double seconds_since = 0;
    for (const Run* attempt : attempts) seconds_since += table.soaks.seconds_in(*attempt, host, work);
    if (seconds_since < share * seconds_to_fail)
      return fmt::format("the retest must soak for as long as the fault took to show: {}",
                         duration_of(seconds_to_fail));
  }
  return "";
}

}  // namespace gpuaccept::acceptance
