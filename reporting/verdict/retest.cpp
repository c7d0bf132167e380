#include "reporting/verdict/retest.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "reporting/verdict/inputs.hpp"

namespace gpuaccept::acceptance {
namespace {

bool is_retest_of(const Results& later, const Results& earlier) {
  std::set<std::string> hosts;
  for (const Rank& rank : earlier.ranks) hosts.insert(rank.host);
  return earlier.from_accept() &&
         std::ranges::any_of(later.ranks, [&](const Rank& rank) { return hosts.contains(rank.host); });
}

std::vector<const Run*> in_order_of_time(const Evidence& evidence) {
  std::vector<const Run*> runs;
  runs.reserve(evidence.runs.size());
  for (const Run& run : evidence.runs) runs.push_back(&run);
  std::ranges::stable_sort(runs, {}, [](const Run* run) { return run->results.provenance.start_time; });
  return runs;
}

/// Two hosts by themselves have no peers to hold their link to, and the first run gives them some.
void add_checks_against_first(Checks& checks, const Checks& against_first) {
  for (const Check& added : against_first) {
    std::erase_if(checks, [&](const Check& own) {
      const bool lacks_peers = own.status == Status::not_applicable ||
                               (own.status == Status::not_measured && own.clears_the_rest && added.across_hosts);
      return own.id == added.id && own.test == added.test && lacks_peers;
    });
    checks.push_back(added);
  }
}

void add_to_whole(Verdict& whole, JudgedRun& part, const std::string& mark) {
  const std::set<std::string> trained = [&] {
    std::set<std::string> names;
    for (TestFigures& test : part.verdict.tests) names.insert(std::exchange(test.name, test.name + mark));
    return names;
  }();
  for (Check& check : part.verdict.checks) {
    if (trained.contains(check.test)) check.test += mark;
    check.detail.insert(0, part.run->file + ": ");
    whole.checks.push_back(std::move(check));
  }
  whole.tests.insert(whole.tests.end(), part.verdict.tests.begin(), part.verdict.tests.end());
  for (const Finding& finding : part.verdict.findings) merge_finding(whole.findings, finding);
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

Verdict judge_with_retests(const Evidence& evidence, const Criteria& criteria,
                           const std::function<Verdict(const Evidence&)>& judge_alone) {
  Verdict whole{.scope = Scope::acceptance, .inputs = inputs_of(evidence), .overrides = criteria.policy.overrides()};
  std::vector<JudgedRun> judged;
  for (const Run* run : in_order_of_time(evidence)) {
    JudgedRun latest{
        run,
        judge_alone({.runs = {*run}}),
        {.ranks = run->results.ranks, .telemetry = run->results.telemetry, .inventory = run->results.inventory}};
    const auto is_retested = [&](const JudgedRun& earlier) { return is_retest_of(run->results, earlier.run->results); };
    // The earliest has the most hosts to be held to. An earlier retest may have had only the faulty ones.
    Checks against_first;
    if (const auto first = std::ranges::find_if(judged, is_retested); first != judged.end()) {
      against_first = check_against_first_run(run->results, first->run->results, criteria.policy);
      add_checks_against_first(latest.verdict.checks, against_first);
    }
    for (JudgedRun& earlier : judged) {
      if (is_retested(earlier)) replace_checks(earlier, latest, against_first, whole.replacements);
    }
    judged.push_back(std::move(latest));
  }
  for (std::size_t at = 0; at < judged.size(); ++at)
    add_to_whole(whole, judged[at], at == 0 ? "" : fmt::format("#{}", at + 1));

  // Logs and summaries carry no date that could be trusted, so no retest replaces what they show.
  Verdict others = judge_alone({{}, evidence.summaries, evidence.logs, evidence.gpu_name, evidence.surveys});
  std::erase_if(others.checks, [](const Check& check) { return check.id == "evidence"; });
  whole.checks.insert(whole.checks.end(), others.checks.begin(), others.checks.end());
  whole.energy = std::move(others.energy);
  whole.tests.insert(whole.tests.end(), others.tests.begin(), others.tests.end());
  for (const Finding& finding : others.findings) merge_finding(whole.findings, finding);
  for (const Check& check : whole.checks) {
    if (check.required && check.status == Status::not_measured &&
        std::ranges::count(whole.not_checked, check.id) == 0) {
      whole.not_checked.push_back(check.id);
    }
  }
  return whole;
}

}  // namespace gpuaccept::acceptance
