#include <utility>

#include <fmt/format.h>

#include "reporting/evidence/findings.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

bool is_retest_of(const Results& later, const Results& earlier) {
  std::set<std::string> hosts;
  for (const Rank& rank : earlier.ranks) hosts.insert(rank.host);
  return earlier.from_accept() &&
         std::ranges::any_of(later.ranks, [&](const Rank& rank) { return hosts.contains(rank.host); });
}

std::vector<const Run*> in_order_of_time(const Evidence& evidence) {
  std::vector<const Run*> runs = each_of(evidence.runs, [](const Run& run) { return &run; });
  std::ranges::stable_sort(runs, {}, [](const Run* run) { return run->results.provenance.start_time; });
  return runs;
}

/// Adds the checks that hold a retest to the first run's hosts, and returns them. They take the place of its own that
/// lacked peers, as those of two hosts by themselves do.
Checks hold_to_first_run(JudgedRun& retest, const Results& first, const Policy& policy) {
  Checks against_first;
  for (const Rule* rule : rules::all) {
    if (const auto& compare = rule->retest.peers.compare)
      against_first.add(stamped(compare(retest.run->results, first, policy), *rule, retest.run->file));
  }
  for (const Check& added : against_first) {
    std::erase_if(retest.verdict.checks, [&](const Check& own) {
      const bool lacks_peers = own.status == Status::not_applicable ||
                               (own.status == Status::not_measured && own.clears_the_rest && added.across_hosts);
      return own.id == added.id && own.test == added.test && lacks_peers;
    });
    retest.verdict.checks.push_back(added);
  }
  return against_first;
}

/// Tells one run's checks and tests from the others': by its file, and by a `mark` after its tests' names.
void label_checks(JudgedRun& part, const std::string& mark) {
  std::set<std::string> trained;
  for (TestFigures& test : part.verdict.tests) {
    trained.insert(std::exchange(test.name, test.name + mark));
    test.from_later_file |= !mark.empty();
  }
  for (Check& check : part.verdict.checks) {
    if (trained.contains(check.test)) check.test += mark;
    check.file = part.run->file;
    check.detail.insert(0, check.file + ": ");
  }
}

void add_to_whole(Verdict& whole, const Verdict& part) {
  append(whole.checks, part.checks);
  append(whole.tests, part.tests);
  append(whole.energy, part.energy);
  for (const Finding& finding : part.findings) merge_finding(whole.findings, finding);
}

}  // namespace

bool has_retest(const Evidence& evidence) {
  const std::vector<const Run*> runs = in_order_of_time(evidence);
  for (auto later = runs.begin(); later != runs.end(); ++later) {
    if (std::any_of(runs.begin(), later, [&](const Run* run) { return is_retest_of((*later)->results, run->results); }))
      return true;
  }
  return false;
}

Verdict apply_rules_with_retests(const Evidence& evidence, const Criteria& criteria) {
  Verdict whole{.scope = Scope::acceptance};
  std::map<std::string, Checks> among_files;  // by file
  for (const Check& check : checks_among_files(evidence, criteria)) among_files[check.file].add(check);
  std::vector<JudgedRun> judged;
  for (const Run* run : in_order_of_time(evidence)) {
    JudgedRun latest{run, apply_rules({.runs = {*run}}, criteria), FleetInventory(run->results, criteria.order)};
    append(latest.verdict.checks, std::exchange(among_files[run->file], {}));
    const auto is_retested = [&](const JudgedRun& earlier) { return is_retest_of(run->results, earlier.run->results); };
    // The earliest has the most hosts to be held to. An earlier retest may have had only the faulty ones.
    const auto first = std::ranges::find_if(judged, is_retested);
    const Checks against_first =
        first == judged.end() ? Checks() : hold_to_first_run(latest, first->run->results, criteria.policy);
    for (JudgedRun& earlier : judged) {
      if (is_retested(earlier)) replace_checks(earlier, latest, against_first, whole.replacements);
    }
    judged.push_back(std::move(latest));
  }
  for (std::size_t at = 0; at < judged.size(); ++at) {
    label_checks(judged[at], at == 0 ? "" : fmt::format("#{}", at + 1));
    add_to_whole(whole, judged[at].verdict);
  }
  append(whole.checks, among_files[""]);
  // Logs and summaries carry no date that could be trusted, so no retest replaces what they show.
  add_to_whole(whole,
               apply_rules({{}, evidence.summaries, evidence.logs, evidence.gpu_name, evidence.standalone}, criteria));

  for (const Check& check : whole.checks) {
    const bool gap = check.required && check.status == Status::not_measured;
    if (gap && std::ranges::count(whole.not_checked, check.id) == 0) whole.not_checked.push_back(check.id);
  }
  count_leftover_findings(whole);
  sort_checks(whole.checks);
  return whole;
}

}  // namespace gpuaccept::acceptance
