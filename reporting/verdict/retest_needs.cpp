// What it takes to settle a check: which hosts, how much load, and whose repair.
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

/// A check of a later file has that file's number after its test's name.
const TrainingTest* test_of(const Check& check, const Results& results) {
  return training_named(results, check.test.substr(0, check.test.find('#')));
}

/// Whether the check passed on other groups of its test; or, if it had no others, on the largest that did. Groups
/// inside a host say nothing of a test between hosts.
bool passes_elsewhere(const Check& check, const std::vector<Check>& checks, const Results& results) {
  const TrainingTest& own = *test_of(check, results);
  const auto spans = [&](const TrainingTest& test) {
    return results.ranks[test.ranks.front()].host != results.ranks[test.ranks[test.world_size() - 1]].host;
  };
  const TrainingTest* witness = own.groups > 1 ? &own : nullptr;
  for (const TrainingTest& test : results.training) {
    if (own.groups == 1 && test.groups > 1 && test.workload == own.workload && spans(test) == spans(own) &&
        (witness == nullptr || test.world_size() > witness->world_size()))
      witness = &test;
  }
  return witness != nullptr && std::ranges::any_of(checks, [&](const Check& other) {
           return other.id == check.id && other.file == check.file && test_of(other, results) == witness &&
                  (other.status == Status::pass ||
                   (other.clears_the_rest && std::ssize(other.parts) < witness->groups));
         });
}

}  // namespace

const Run* run_named(const Evidence& evidence, const std::string& file) {
  const std::vector<const Run*> runs = evidence.results_files();
  const auto run = std::ranges::find(runs, file, &Run::file);
  return run == runs.end() ? nullptr : *run;
}

const RetestRule& retest_rule_of(const Check& check) {
  static const RetestRule without_a_rule{Redo::never, Load::any};
  const Rule* rule = find_rule(check.id);
  return rule == nullptr ? without_a_rule : rule->retest;
}

// A fault that ended a job cut the other hosts short too, unless the job went on with them.
bool is_about_its_culprits(const Check& check, const Run& run) {
  return !check.hosts().empty() && (retest_rule_of(check).redo != Redo::whole_plan || !run.continued_in.empty());
}

std::set<std::string> hosts_behind(const Check& check, const Run& run) {
  std::set<std::string> hosts;
  if (is_about_its_culprits(check, run)) {
    for (const std::string& host : check.hosts()) hosts.insert(host);
    return hosts;
  }
  if (check.concerns && !check.concerns->empty()) return *check.concerns;
  const TrainingTest* test = test_of(check, run.results);
  if (test == nullptr) return hosts_of(run.results);
  for (const int rank : test->ranks) hosts.insert(run.results.ranks[rank].host);
  return hosts;
}

double seconds_under_load(std::span<const TrainingTest> tests, std::span<const TrainingTest> like) {
  double seconds = 0;
  for (const TrainingTest& test : tests) {
    if (std::ranges::none_of(like, [&](const TrainingTest& other) {
          return analysis::workload_difference(test.workload, other.workload).empty();
        }))
      continue;
    const std::size_t planned_rows = (test.repeats() - test.further_repeats) * test.ranks.size();
    for (std::size_t row = 0; row < std::min(planned_rows, test.repeat_end_seconds.size()); row += test.ranks.size()) {
      const double span = test.repeat_end_seconds[row] - test.repeat_start_seconds[row];
      seconds += span > 0 ? span : 0;
    }
  }
  return seconds;
}

// Heat, leaks and rare errors take time to show, and the load that showed them.
double seconds_of_load_needed(const Check& check, const Results& first) {
  constexpr double long_enough_seconds = 600;
  if (retest_rule_of(check).load != Load::sustained) return 0;
  const TrainingTest* test = test_of(check, first);
  const std::span<const TrainingTest> then = test == nullptr ? std::span(first.training) : std::span(test, 1);
  double seconds = std::min(seconds_under_load(then, then) / 2, long_enough_seconds);
  for (const Part& part : check.parts) seconds = std::max(seconds, part.seconds_to_appear);
  return seconds;
}

std::vector<std::string> slow_hosts_in(const Check& check) {
  const Rule* rule = find_rule(check.id);
  std::vector<std::string> hosts;
  for (const Part& part : check.parts) {
    if (rule != nullptr && rule->slows_its_groups && falls_short(check.status) && is_on_one_host(part.kind))
      append(hosts, part.hosts);
  }
  return hosts;
}

void for_each_group_held_back(std::vector<Check>& checks, const Run& run, const std::set<std::string>& slow,
                              const std::function<void(Check&, Part&)>& settle) {
  if (slow.empty()) return;
  const std::vector<Check> as_found = checks;
  const auto has_slow_host = [&](const std::set<std::string>& hosts) {
    return std::ranges::find_first_of(hosts, slow) != hosts.end();
  };
  for (Check& check : checks) {
    const Rule* rule = find_rule(check.id);
    const TrainingTest* test = test_of(check, run.results);
    if (rule == nullptr || !rule->follows_slowest || !falls_short(check.status) || test == nullptr ||
        check.file != run.file || !has_slow_host(hosts_behind(check, run)) ||
        !passes_elsewhere(check, as_found, run.results))
      continue;
    if (check.parts.empty()) {
      check.parts = {part_of_ranks(Part::Kind::gpu, run.results, test->ranks)};
      check.ranks_in_a_group = test->world_size();
      check.clears_the_rest = true;
    }
    for (Part& group : check.parts) {
      if (check.ranks_in_a_group > 0 && has_slow_host(group.hosts)) settle(check, group);
    }
  }
}

}  // namespace gpuaccept::acceptance
