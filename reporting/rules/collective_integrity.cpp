// A wrong value spreads: one bad rank spoils a whole all-reduce. So the narrowest evidence names the culprits, and
// wider evidence adds to them only where they cannot explain it.
#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "reporting/rules/rules.hpp"

namespace gpuaccept::acceptance {
namespace {

/// One group's wrong result.
struct WrongResult {
  std::string what;
  std::vector<int> group;
  std::vector<int> suspects;
  bool sender_known = false;  ///< several ranks got wrong values from the one suspect, and from no other
  bool whole_group = false;
};

WrongResult wrong_result_in(const Sweep& sweep, std::size_t size, const std::vector<int>& group) {
  const std::span<const SweepCell> row = sweep.row(size);
  WrongResult wrong;
  std::set<int> senders;
  for (const int rank : group) {
    if (row[rank].wrong_values == 0) continue;
    wrong.suspects.push_back(rank);
    senders.insert(row[rank].wrong_sender);
  }
  if (wrong.suspects.empty()) return wrong;
  wrong.what = fmt::format("{} of {} bytes on {} ranks", name_of(sweep.collective), row[group[0]].bytes, group.size());
  wrong.group = group;
  const int sender = senders.size() == 1 ? *senders.begin() : -1;
  // A broadcast has but one sender, whoever spoils it on the way.
  wrong.sender_known = sender >= 0 && wrong.suspects.size() > 1 && sweep.collective != Collective::broadcast;
  if (wrong.sender_known) {
    wrong.suspects = {sender};
  } else if (sender >= 0 && std::ranges::count(wrong.suspects, sender) == 0) {
    wrong.suspects.push_back(sender);
  }
  wrong.whole_group = wrong.suspects.size() == group.size() && group.size() > 1;
  return wrong;
}

struct CheckedResults {
  std::int64_t count = 0;
  std::vector<WrongResult> wrong;
};

CheckedResults checked_results(const FabricTest& test) {
  CheckedResults checked;
  const auto add = [&](WrongResult result) {
    ++checked.count;
    if (!result.suspects.empty()) checked.wrong.push_back(std::move(result));
  };
  for (const Sweep& sweep : test.sweeps) {
    for (const std::vector<int>& group : sweep.groups()) {
      for (std::size_t size = 0; size < sweep.sizes(); ++size) {
        if (sweep.row(size)[group[0]].bytes > 0) add(wrong_result_in(sweep, size, group));
      }
    }
  }
  for (const PairTest& pair : test.pairs) {
    WrongResult result{.what = "pair test", .group = {pair.ranks[0], pair.ranks[1]}};
    for (const int end : {0, 1}) {
      if (pair.wrong_values[end] > 0) result.suspects.push_back(pair.ranks[end]);
    }
    result.whole_group = result.suspects.size() == 2;
    add(std::move(result));
  }
  return checked;
}

Check collective_integrity_of(const FabricTest& test, const Results& results) {
  CheckedResults checked = checked_results(test);
  Check check{.required = true, .source = Source::ours};
  if (checked.wrong.empty()) {
    const bool whole = test.complete && checked.count > 0;
    check.status = whole ? Status::pass : Status::not_measured;
    check.detail = whole ? fmt::format("all {} results of collectives were right", checked.count)
                         : "no result of a collective was wrong, but not all were computed";
    return check;
  }

  std::ranges::stable_sort(checked.wrong, {}, [](const WrongResult& wrong) {
    return std::pair(!wrong.sender_known, wrong.suspects.size());
  });
  std::set<int> culprits;
  std::set<int> bad_senders;
  for (const WrongResult& wrong : checked.wrong) {
    const auto among = [](const std::set<int>& set) { return [&set](int rank) { return set.contains(rank); }; };
    if (wrong.sender_known) {
      bad_senders.insert(wrong.suspects[0]);
    } else if (std::ranges::any_of(wrong.suspects, among(culprits)) ||
               std::ranges::any_of(wrong.group, among(bad_senders))) {
      continue;
    }
    culprits.insert(wrong.suspects.begin(), wrong.suspects.end());
  }
  const WrongResult& clearest = checked.wrong.front();
  check.status = Status::fail;
  check.value = static_cast<double>(checked.wrong.size());
  check.detail = fmt::format("{} of {} results of collectives were wrong, as in the {}", checked.wrong.size(),
                             checked.count, clearest.what);
  check.advice = clearest.whole_group
                     ? "Every rank of a group had the wrong values, so any of them may have made them. Rerun with all "
                       "the collectives, which tell senders from receivers, and then on half of these ranks."
                     : "These ranks sent or held wrong values. Keep them out of service, and check their GPUs, NVLinks "
                       "and adapters for errors.";
  blame(check, results, {culprits.begin(), culprits.end()});
  return check;
}

}  // namespace

Checks check_collective_results(const Case& the_case) {
  Checks checks;
  for (const Run& run : the_case.evidence.runs) {
    for (const FabricTest& test : run.results.fabric) {
      Check& check = checks.emplace_back(collective_integrity_of(test, run.results));
      check.across_hosts = run.results.ranks.front().host != run.results.ranks.back().host;
      check.clears_the_rest = test.complete;
      if (!run.results.sweeps_only()) check.test = test.name;
      if (the_case.evidence.runs.size() > 1) check.detail.insert(0, run.file + ": ");
    }
  }
  return checks;
}

}  // namespace gpuaccept::acceptance
