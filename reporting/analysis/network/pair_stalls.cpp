// A median hides a link that stalls now and then. Any host may pause once, so only stalls that recur are a fault.
#include "reporting/analysis/network/pair_analysis.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

using Paths = std::vector<const Trial*>;

class RailStalls {
 public:
  RailStalls(const Rail& rail, PairAnalysis& analysis)
      : rail_(rail),
        analysis_(analysis),
        limits_(analysis.limits.blame),
        expected_(analysis.limits.of_links.at(rail.rate, Basis::peers)) {}

  void judge() {
    std::vector<Trial> trials = analysis_.trials_on(rail_);
    for (Trial& trial : trials) {
      trial.weight = static_cast<int>(analysis_.path_of(trial).stalls.size());
      trial.bad = trial.weight > 0;
      trial.confirmed = trial.weight >= limits_.stalled_tests;
    }
    const SearchRules rules{
        .intermittent = true, .least_weight = limits_.stalled_tests, .least_trials = limits_.stall_partners};
    const Wiring wiring = analysis_.wiring_of(rail_);
    const Blame blame = find_faulty_ends(trials, rules, &wiring);
    if (is_rail_at_fault(blame)) return add_fault_of_rail(trials);
    judge_adapters(blame);
    for (const BlamedPart& part : blame.switches) {
      if (part.may_be_ends && are_one_path_and_a_pause(part.trials)) {
        judge_paths_of_doubted_adapter(part.trials);
      } else {
        judge_part(fault_of_switch(part, 0, expected_), share_of_worst_rank(part.trials), part.trials);
      }
      if (!part.may_be_ends) continue;
      for (const int rank : part.ends) cross_check_with_neighbours(rank, part, blame);
    }
    for (const Trial* trial : blame.unexplained) judge_path(*trial, !blame.ends.empty());
  }

 private:
  /// If many ranks stall at once, it is congestion or a switch that they all use.
  bool is_rail_at_fault(const Blame& blame) const {
    std::size_t stalling = blame.ends.size();
    for (const BlamedPart& part : blame.switches) stalling += part.ends.size();
    const double share = static_cast<double>(stalling) / static_cast<double>(rail_.ranks.size());
    return stalling > 1 && share > limits_.stalling_rail_share;
  }

  void add_fault_of_rail(const std::vector<Trial>& trials) {
    Paths stalled = transformed(trials, [](const Trial& trial) { return &trial; });
    std::erase_if(stalled, [](const Trial* trial) { return !trial->bad; });
    judge_part({LinkFault::Kind::rail, rail_.ranks}, share_of_worst_rank(stalled), stalled);
  }

  /// Of its usual rate, in the path's usual stalled test.
  double share_of(const Trial* trial) const { return median(analysis_.path_of(*trial).stalls); }

  /// The same for a part of many ranks, so that those with short stalls do not hide one with long ones.
  double share_of_worst_rank(const Paths& paths) const {
    std::vector<double> all;
    std::map<int, std::vector<double>> by_rank;
    for (const Trial* trial : paths) {
      const std::vector<double>& stalls = analysis_.path_of(*trial).stalls;
      append(all, stalls);
      for (const int rank : trial->ends) append(by_rank[rank], stalls);
    }
    double worst = median(std::move(all));
    for (const auto& [rank, stalls] : by_rank) {
      if (std::ssize(stalls) >= limits_.stalled_tests) worst = std::min(worst, median(stalls));
    }
    return worst;
  }

  /// The fault's rate is that share of its ranks' usual one. So a partner or a switch that is steadily slow does not
  /// make it look worse.
  LinkFault graded(LinkFault fault, double share) const {
    const auto usual_rate = [&](int rank) { return analysis_.ranks[rank].usual_rate; };
    fault.rate = share * quantile(transformed(fault.ranks, usual_rate), 0.5);  // of two, the faster
    fault.expected = expected_;
    fault.symptom = Symptom::stalls;
    return fault;
  }

  Status add_fault(const LinkFault& ungraded, double share) {
    const LinkFault fault = graded(ungraded, share);
    if (fault.status() != Status::pass) analysis_.found.faults.push_back(fault);
    return fault.status();
  }

  LinkFault fault_of_path(const Trial& trial) const {
    return {rail_.is_lone_pair() ? LinkFault::Kind::either_end : LinkFault::Kind::path, trial.ends};
  }

  void repeat_until_confirmed(const Trial& trial) {
    if (!trial.confirmed && analysis_.path_of(trial).cross_checks < limits_.stall_repeats)
      analysis_.plan.add(trial.ends[0], trial.ends[1]);
  }

  /// The blamed ranks, and those with recurring stalls that no blamed part explains.
  static std::set<int> ranks_with_own_stalls(const Blame& blame) {
    std::set<int> ranks;
    for (const BlamedPart& end : blame.ends) ranks.insert(end.ends.front());
    for (const Trial* trial : blame.unexplained) {
      if (trial->weight > 1) ranks.insert(trial->ends.begin(), trial->ends.end());
    }
    return ranks;
  }

  /// Whether one bad path and one pause would explain these stalls, with no fault of the rank that they share.
  static bool are_one_path_and_a_pause(const Paths& paths) {
    const auto stalled_once = [](const Trial* trial) { return trial->weight == 1; };
    return paths.size() == 2 && std::ranges::count_if(paths, stalled_once) == 1;
  }

  void judge_adapters(const Blame& blame) {
    // Stalls elsewhere may turn out to share uplinks with these, so no adapter is blamed until they were repeated.
    const bool awaits_repeats = std::ranges::any_of(blame.unexplained, [&](const Trial* trial) {
      return !trial->confirmed && analysis_.path_of(*trial).latest_stalled;
    });
    const std::set<int> stalling = ranks_with_own_stalls(blame);
    for (const BlamedPart& end : blame.ends) {
      // A stall counts against an adapter only with a partner that does not stall by itself.
      const auto partner_in = [&](const Trial* trial) { return trial->ends[trial->ends[0] == end.ends[0] ? 1 : 0]; };
      Paths own = end.trials;
      std::erase_if(own, [&](const Trial* trial) { return stalling.contains(partner_in(trial)); });
      const auto partners = std::ssize(own) - (are_one_path_and_a_pause(own) ? 1 : 0);
      if (awaits_repeats || own.empty() || partners < limits_.stall_partners) {
        judge_paths_of_doubted_adapter(end.trials);
      } else {
        add_fault_of_adapter(end, own);
        for (const Trial* trial : own) cross_check_partner(partner_in(trial), stalling);
      }
    }
  }

  void add_fault_of_adapter(const BlamedPart& end, const Paths& own) {
    // Of two paths, the better one counts: the other may have a fault of its own.
    const double share = quantile(transformed(own, [&](const Trial* trial) { return share_of(trial); }), 0.5);
    judge_part({LinkFault::Kind::adapter, end.ends}, share, own);
  }

  /// The partner of a blamed adapter may be the one that stalls, and have been lucky with its other partners.
  void cross_check_partner(int partner, const std::set<int>& stalling) {
    std::vector<int> others = keys_of(analysis_.ranks[partner].paths);
    std::erase_if(others, [&](int other) { return stalling.contains(other); });
    int tests = 0;
    for (const int other : others) tests += analysis_.ranks[partner].paths.at(other).tests;
    if (tests >= limits_.stall_repeats) return;
    for (const int other : others) {
      if (analysis_.plan.add(partner, other)) return;
    }
  }

  /// The paths that stalled the most take the blame, and the others are repeated, which may settle the doubt.
  void judge_paths_of_doubted_adapter(const Paths& paths) {
    const int most = std::ranges::max(transformed(paths, &Trial::weight));
    for (const Trial* trial : paths) {
      if (trial->confirmed || trial->weight == most) add_fault(fault_of_path(*trial), share_of(trial));
      repeat_until_confirmed(*trial);
    }
  }

  /// Adds the fault of an adapter, a switch or a rail. If that only warns, it does not explain a path that fails.
  void judge_part(const LinkFault& part, double share, const Paths& paths) {
    if (add_fault(part, share) == Status::fail) return;
    for (const Trial* trial : paths) {
      if (graded(fault_of_path(*trial), share_of(trial)).status() != Status::fail) continue;
      if (trial->confirmed) add_fault(fault_of_path(*trial), share_of(trial));
      repeat_until_confirmed(*trial);
    }
  }

  /// A stall there would show that it is the rank's own adapter, and not the uplinks. Without a topology, its neighbour
  /// may be the other rank of its `part`.
  void cross_check_with_neighbours(int rank, const BlamedPart& part, const Blame& blame) {
    const std::map<int, PathHistory>& paths = analysis_.ranks[rank].paths;
    const NetworkSwitch* leaf = leaf_above(rank, analysis_.limits.switches);
    std::vector<int> neighbours;
    if (leaf != nullptr) {
      std::set<int> blamed(part.ends.begin(), part.ends.end());
      for (const BlamedPart& end : blame.ends) blamed.insert(end.ends.front());
      const auto is_witness = [&](int each) {
        return leaf->is_above[each] && !blamed.contains(each) && analysis_.plan.can_meet(rank, each);
      };
      std::ranges::copy_if(keys_of(paths), std::back_inserter(neighbours), is_witness);
      // A stranger will do, where it has met none.
      if (neighbours.empty()) std::ranges::copy_if(rail_.ranks, std::back_inserter(neighbours), is_witness);
    } else if (std::ssize(part.ends) < limits_.of_switches.leaf_least_hosts) {
      std::ranges::remove_copy(part.ends, std::back_inserter(neighbours), rank);
    }
    for (const int neighbour : neighbours) {
      const bool needs_more = !paths.contains(neighbour) || paths.at(neighbour).cross_checks < limits_.stall_repeats;
      if (needs_more) analysis_.plan.add(rank, neighbour);
    }
  }

  void judge_path(const Trial& trial, bool an_adapter_is_blamed) {
    if (trial.confirmed) {
      add_fault(fault_of_path(trial), share_of(&trial));
      return;
    }
    const PathHistory& path = analysis_.path_of(trial);
    // If this path stalls again, it may share bad uplinks with that adapter.
    const bool may_clear_adapter =
        an_adapter_is_blamed && trial.weight == 1 && path.cross_checks < limits_.stall_repeats;
    if (path.latest_stalled || may_clear_adapter) analysis_.plan.add(trial.ends[0], trial.ends[1]);
    if (path.latest_stalled_often) append(analysis_.found.unconfirmed, trial.ends);
  }

  const Rail& rail_;
  PairAnalysis& analysis_;
  const BlameLimits& limits_;
  ExpectedRate expected_;
};

}  // namespace

void find_stalls(const Rail& rail, PairAnalysis& analysis) { RailStalls(rail, analysis).judge(); }

}  // namespace gpuaccept::analysis
