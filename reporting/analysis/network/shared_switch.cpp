// A sound end behind slow uplinks is bad with every partner beyond them, just as a faulty end is. Only partners behind
// the same switch tell the two apart.
#include <algorithm>
#include <map>
#include <utility>

#include "reporting/analysis/network/switch_blame.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

BlamedPart joined_into_switch(const std::vector<BlamedPart>& ends, const NetworkSwitch* leaf) {
  BlamedPart whole{.switch_name = leaf == nullptr ? "" : leaf->name};
  for (const BlamedPart& each : ends) {
    append(whole.ends, each.ends);
    append(whole.trials, each.trials);
  }
  std::ranges::sort(whole.ends);
  return whole;
}

std::map<const NetworkSwitch*, std::vector<BlamedPart>> parts_by_leaf(const std::vector<BlamedPart>& ends,
                                                                      const Wiring& wiring) {
  std::map<const NetworkSwitch*, std::vector<BlamedPart>> by_leaf;
  for (const BlamedPart& part : ends) by_leaf[leaf_above(part.ends.front(), wiring.switches)].push_back(part);
  return by_leaf;
}

/// The leaves that some trials leave, all of which are bad.
std::set<const NetworkSwitch*> leaves_with_no_good_exit(const EndSearch& search, const Wiring& wiring) {
  std::map<const NetworkSwitch*, bool> has_good_exit;
  for (const Trial& trial : search.trials) {
    std::set<const NetworkSwitch*> spanned;
    for (const int end : trial.ends) spanned.insert(leaf_above(end, wiring.switches));
    if (spanned.size() == 1) continue;
    for (const NetworkSwitch* leaf : spanned) has_good_exit[leaf] |= !trial.bad;
  }
  std::set<const NetworkSwitch*> leaves;
  for (const auto& [leaf, has_one] : has_good_exit) {
    if (leaf != nullptr && !has_one) leaves.insert(leaf);
  }
  return leaves;
}

/// Looks for a partner that shares a suspect's switch, and so is good with it.
class PartnerSearch {
 public:
  PartnerSearch(const EndSearch& search, const Wiring& wiring)
      : search_(search), wiring_(wiring), doubted_leaves_(leaves_with_no_good_exit(search, wiring)) {
    std::map<int, int> bad_with_cleared;
    for (const Trial& trial : search.trials) {
      if (!trial.bad) continue;
      const bool has_suspect = std::ranges::any_of(trial.ends, [&](int end) { return search.suspected[end]; });
      for (const int end : trial.ends) {
        if (search.suspected[end]) trials_of_[end].push_back(&trial);
        if (!has_suspect) ++bad_with_cleared[end];
      }
    }
    // An end behind slow uplinks is a suspect, unless a neighbour cleared it. It is then bad with other cleared ends.
    for (const int end : search.ends) {
      const NetworkSwitch* leaf = leaf_above(end, wiring.switches);
      const bool looks_cut_off = search.suspected[end] || bad_with_cleared[end] >= wiring.rules.cut_off_partners;
      if (looks_cut_off || doubted_leaves_.contains(leaf)) cut_off_[end] = leaf;
    }
    for (const BlamedPart& part : search.blame.switches) {
      if (!part.switch_name.empty()) continue;
      for (const int end : part.ends) cut_off_[end] = leaf_above(end, wiring.switches);
    }
  }

  /// Returns true if the suspect's fault is its own. Otherwise it plans the next trial that could show that.
  bool rules_out_shared_switch(int suspect) const {
    if (wiring_.one_switch || wiring_.with_own_cause.contains(suspect)) return true;
    const NetworkSwitch* leaf = cut_off_.at(suspect);
    const std::set<int> met = neighbours_met(suspect, leaf);
    const bool bad_by_itself = trials_of_.at(suspect).front()->ends.size() == 1;
    // Behind slow uplinks, a sound end that has met only faulty neighbours is a suspect too.
    const auto is_witness = [&](int end) { return !search_.suspected[end] || !doubted_leaves_.contains(leaf); };
    const auto witnesses = std::ranges::count_if(met, is_witness);
    const bool bad_inside_leaf = leaf != nullptr && witnesses >= wiring_.rules.leaf_partners;
    if (bad_by_itself || bad_inside_leaf) return true;

    CrossCheckPlan* plan = wiring_.plan;
    bool met_all = true;
    for (const auto& [other, its_leaf] : cut_off_) {
      const bool may_be_neighbour = leaf == nullptr || its_leaf == leaf;
      const bool can_meet = other != suspect && (plan == nullptr || plan->can_meet(suspect, other));
      if (!may_be_neighbour || !can_meet || met.contains(other)) continue;
      met_all = false;
      if (plan == nullptr || plan->is_busy(suspect) || plan->add(suspect, other)) break;
    }
    const bool uplinks_fit_as_well = doubted_leaves_.contains(leaf) && witnesses == 0;
    return met_all && !uplinks_fit_as_well;
  }

  std::vector<int> suspects() const { return keys_of(trials_of_); }

 private:
  /// The suspect's partners in the trials that may have stayed behind its switch.
  std::set<int> neighbours_met(int suspect, const NetworkSwitch* leaf) const {
    const auto may_be_neighbour = [&](int end) {
      return leaf == nullptr ? cut_off_.contains(end) : leaf->is_above[end];
    };
    std::set<int> met;
    for (const Trial* trial : trials_of_.at(suspect)) {
      if (std::ranges::all_of(trial->ends, may_be_neighbour)) met.insert(trial->ends.begin(), trial->ends.end());
    }
    met.erase(suspect);
    return met;
  }

  const EndSearch& search_;
  const Wiring& wiring_;
  std::set<const NetworkSwitch*> doubted_leaves_;       ///< their uplinks may be slow
  std::map<int, std::vector<const Trial*>> trials_of_;  ///< by suspect
  std::map<int, const NetworkSwitch*> cut_off_;         ///< the ends that may be behind slow uplinks, and their leaves
};

/// The suspects that have not met enough partners to rule out a switch.
std::set<int> undecided_steady_ends(const EndSearch& search, const Wiring& wiring) {
  const PartnerSearch partners(search, wiring);
  std::set<int> undecided;
  for (const int suspect : partners.suspects()) {
    if (!partners.rules_out_shared_switch(suspect)) undecided.insert(suspect);
  }
  return undecided;
}

/// Uplinks that fail now and then get only a few of their ends blamed, and those look like ends with faults of their
/// own.
class IntermittentSuspects {
 public:
  IntermittentSuspects(const EndSearch& search, const Wiring& wiring) : search_(search), wiring_(wiring) {
    for (const BlamedPart& part : search.blame.ends) blamed_.insert(part.ends.front());
    const auto recurs = [](const Trial* trial) { return trial->bad && trial->weight > 1; };
    const bool are_many = blamed_.size() > 1 && std::ssize(blamed_) >= wiring.rules.leaf_least_hosts;
    recurs_elsewhere_ = are_many || std::ranges::any_of(search.open, recurs);
  }

  std::set<int> undecided() const {
    std::set<int> ends = blamed_;
    std::erase_if(ends, [&](int end) { return has_own_fault(end); });
    return ends;
  }

 private:
  bool has_own_fault(int end) const {
    if (wiring_.one_switch) return true;
    const NetworkSwitch* leaf = leaf_above(end, wiring_.switches);
    if (leaf != nullptr) {
      const auto is_inside = [&](int each) { return leaf->is_above[each]; };
      const auto is_witness = [&](int each) { return is_inside(each) && !blamed_.contains(each); };
      const auto is_it_or_witness = [&](int each) { return each == end || is_witness(each); };
      // A bad trial of two blamed ends does not tell which of them is at fault.
      if (std::ranges::any_of(trials_among(end, is_it_or_witness), &Trial::bad)) return true;
      // There is no trial inside a leaf whose hosts NVLink joins, and may be none if the topology came after the run.
      if (std::ranges::none_of(search_.ends, is_witness) || !trials_among(end, is_inside).empty()) return false;
    }
    // Two ends behind the same uplinks are good with each other.
    const auto is_bad_with = [&](int other) {
      const auto is_of_the_two = [&](int each) { return each == end || each == other; };
      return other == end || std::ranges::any_of(trials_among(end, is_of_the_two), &Trial::bad);
    };
    return !recurs_elsewhere_ && std::ranges::all_of(blamed_, is_bad_with);
  }

  template <typename IsAmong>
  std::vector<Trial> trials_among(int end, const IsAmong& is_among) const {
    std::vector<Trial> trials;
    std::ranges::copy_if(search_.trials, std::back_inserter(trials), [&](const Trial& trial) {
      return std::ranges::count(trial.ends, end) > 0 && std::ranges::all_of(trial.ends, is_among);
    });
    return trials;
  }

  const EndSearch& search_;
  const Wiring& wiring_;
  std::set<int> blamed_;
  bool recurs_elsewhere_ = false;
};

/// The undecided among the blamed ends of a leaf become one part, which may be that leaf. So do those with no leaf.
void join_undecided_ends(EndSearch& search, const std::set<int>& undecided, const Wiring& wiring) {
  const auto is_undecided = [&](const BlamedPart& part) { return undecided.contains(part.ends.front()); };
  std::vector<BlamedPart> ends;
  std::ranges::copy_if(search.blame.ends, std::back_inserter(ends), is_undecided);
  std::erase_if(search.blame.ends, is_undecided);
  for (const auto& [leaf, its_ends] : parts_by_leaf(ends, wiring))
    search.blame.switches.emplace_back(joined_into_switch(its_ends, leaf)).may_be_ends = true;
}

/// Whether so many ends of one leaf are at fault that it is the leaf.
bool are_too_many_for_chance(std::ptrdiff_t blamed, const NetworkSwitch* leaf, const EndSearch& search,
                             const Wiring& wiring) {
  if (leaf == nullptr || blamed == 1 || blamed < wiring.rules.leaf_least_hosts) return false;
  if (search.rules.intermittent) return true;  // such a fault spares some ends by luck
  return blamed == std::ranges::count_if(search.ends, [&](int end) { return leaf->is_above[end]; });
}

void join_ends_of_leaves(EndSearch& search, const Wiring& wiring) {
  for (const auto& [leaf, ends] : parts_by_leaf(std::exchange(search.blame.ends, {}), wiring)) {
    if (are_too_many_for_chance(std::ssize(ends), leaf, search, wiring)) {
      search.blame.switches.push_back(joined_into_switch(ends, leaf));
    } else {
      append(search.blame.ends, ends);
    }
  }
  std::ranges::sort(search.blame.ends, {}, &BlamedPart::ends);
}

}  // namespace

void blame_shared_switches(EndSearch& search, const Wiring& wiring) {
  const std::set<int> undecided = search.rules.intermittent ? IntermittentSuspects(search, wiring).undecided()
                                                            : undecided_steady_ends(search, wiring);
  join_ends_of_leaves(search, wiring);
  join_undecided_ends(search, undecided, wiring);
}

}  // namespace gpuaccept::analysis
