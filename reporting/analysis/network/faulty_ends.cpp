#include "reporting/analysis/network/faulty_ends.hpp"

#include <algorithm>
#include <map>

#include "reporting/analysis/network/switch_blame.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

using TrialList = std::vector<const Trial*>;

EndSearch start_search(const std::vector<Trial>& trials, const SearchRules& rules) {
  EndSearch search{trials, rules};
  for (const Trial& trial : trials) {
    append(search.ends, trial.ends);
    search.open.push_back(&trial);
  }
  std::ranges::sort(search.ends);
  search.ends.erase(std::ranges::unique(search.ends).begin(), search.ends.end());
  search.suspected.assign(search.ends.empty() ? 0 : search.ends.back() + 1, true);
  for (const Trial& trial : trials) {
    if (trial.bad || rules.intermittent) continue;
    for (const int end : trial.ends) search.suspected[end] = false;
  }
  return search;
}

/// The open bad trials of each suspect.
std::map<int, TrialList> trials_by_suspect(const EndSearch& search) {
  std::map<int, TrialList> by_suspect;
  for (const Trial* trial : search.open) {
    if (!trial->bad) continue;
    for (const int end : trial->ends) {
      if (search.suspected[end]) by_suspect[end].push_back(trial);
    }
  }
  return by_suspect;
}

int weight_of(const TrialList& trials) {
  int weight = 0;
  for (const Trial* trial : trials) weight += trial->weight;
  return weight;
}

/// `own` are all the bad trials of an end, and `pointing` those of them that point at it.
bool is_enough_to_blame(const TrialList& own, const TrialList& pointing, const SearchRules& rules) {
  const bool bad_by_itself = std::ranges::any_of(own, [](const Trial* trial) { return trial->ends.size() == 1; });
  return bad_by_itself || (weight_of(pointing) >= rules.least_weight && std::ssize(own) >= rules.least_trials);
}

void close_trials_of(EndSearch& search, const std::set<int>& ends) {
  std::erase_if(search.open, [&](const Trial* trial) {
    return std::ranges::any_of(trial->ends, [&](int end) { return ends.contains(end); });
  });
}

/// A trial whose other ends are all cleared points at the one that is left.
void blame_lone_suspects(EndSearch& search) {
  const auto has_one_suspect = [&](const Trial* trial) {
    return std::ranges::count_if(trial->ends, [&](int end) { return search.suspected[end]; }) == 1;
  };
  std::set<int> pointed_at;
  for (const auto& [end, own] : trials_by_suspect(search)) {
    TrialList pointing;
    std::ranges::copy_if(own, std::back_inserter(pointing), has_one_suspect);
    if (pointing.empty()) continue;
    pointed_at.insert(end);
    if (is_enough_to_blame(own, pointing, search.rules)) {
      search.blame.ends.push_back({{end}, own});
    } else {
      search.blame.likely.push_back(end);
    }
  }
  close_trials_of(search, pointed_at);
}

/// If one suspect is in all the bad trials that are left, they point at it.
void blame_common_suspect(EndSearch& search, bool some_are_cleared) {
  const auto bad_trials = std::ranges::count_if(search.open, &Trial::bad);
  std::map<int, TrialList> in_all = trials_by_suspect(search);
  std::erase_if(in_all, [&](const auto& entry) { return std::ssize(entry.second) < bad_trials; });
  if (in_all.size() != 1) return;
  const auto& [end, own] = *in_all.begin();
  // With no good trial, the common end may only be the one that every test was run against.
  if (some_are_cleared && is_enough_to_blame(own, own, search.rules)) {
    search.blame.ends.push_back({{end}, own});
  } else {
    search.blame.likely.push_back(end);
  }
  close_trials_of(search, {end});
}

void blame_steady_faults(EndSearch& search) {
  const bool some_are_cleared = !std::ranges::all_of(search.trials, &Trial::bad);
  // Ends that are all bad, each by itself, share a cause.
  const bool each_by_itself = search.trials.size() > 1 && std::ranges::all_of(search.trials, [](const Trial& trial) {
                                return trial.ends.size() == 1;
                              });
  if (each_by_itself && !some_are_cleared) return;
  blame_lone_suspects(search);
  blame_common_suspect(search, some_are_cleared);
}

/// The end with the most bad results goes first, since it explains those of its partners.
void blame_intermittent_faults(EndSearch& search) {
  std::map<int, TrialList> by_suspect = trials_by_suspect(search);
  std::vector<int> suspects = keys_of(by_suspect);
  std::ranges::stable_sort(suspects, std::greater{}, [&](int end) { return weight_of(by_suspect.at(end)); });
  std::set<int> blamed;
  const auto is_explained = [&](const Trial* trial) {
    return std::ranges::any_of(trial->ends, [&](int end) { return blamed.contains(end); });
  };
  for (const int end : suspects) {
    TrialList& own = by_suspect.at(end);
    std::erase_if(own, is_explained);
    if (!is_enough_to_blame(own, own, search.rules)) continue;
    blamed.insert(end);
    search.blame.ends.push_back({{end}, own});
  }
  close_trials_of(search, blamed);
}

}  // namespace

const NetworkSwitch* leaf_above(int end, std::span<const NetworkSwitch> switches) {
  const auto leaf = std::ranges::find_if(switches, [&](const NetworkSwitch& each) { return each.is_above[end]; });
  return leaf == switches.end() ? nullptr : &*leaf;
}

bool CrossCheckPlan::add(int one, int other) {
  if (busy_[one] || busy_[other] || !can_meet(one, other)) return false;
  busy_[one] = busy_[other] = true;
  pairs_.push_back({one, other});
  return true;
}

bool CrossCheckPlan::add_decisive(int one, int other) {
  const bool added = add(one, other);
  if (added) decisive_.insert({one, other});
  return added;
}

Blame find_faulty_ends(const std::vector<Trial>& trials, const SearchRules& rules, const Wiring* wiring) {
  if (std::ranges::none_of(trials, &Trial::bad)) return {};
  EndSearch search = start_search(trials, rules);
  if (wiring != nullptr) blame_named_switches(search, *wiring);
  if (rules.intermittent) {
    blame_intermittent_faults(search);
  } else {
    blame_steady_faults(search);
  }
  if (wiring != nullptr) {
    blame_inferred_switches(search, *wiring);
    blame_shared_switches(search, *wiring);
  }
  std::ranges::copy_if(search.open, std::back_inserter(search.blame.unexplained), &Trial::bad);
  return std::move(search.blame);
}

}  // namespace gpuaccept::analysis
