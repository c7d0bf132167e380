// A median hides a link that stalls now and then. Any host may pause once, so only stalls that recur are a fault.
#include "reporting/analysis/pair_analysis.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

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
    for (const BlamedPart& end : blame.ends) add_fault({LinkFault::Kind::adapter, end.ends}, end.trials);
    for (const BlamedPart& part : blame.switches) {
      add_fault(fault_of_switch(part, 0, expected_), part.trials);
      if (!part.may_be_ends) continue;
      for (const int rank : part.ends) cross_check_inside_leaf(rank);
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
    add_fault({LinkFault::Kind::rail, rail_.ranks}, transformed(trials, [](const Trial& trial) { return &trial; }));
  }

  /// The fault's rate is its ranks' usual one, less what the usual stalled test lost. So a partner or a switch that is
  /// steadily slow does not make it look worse.
  void add_fault(LinkFault fault, const std::vector<const Trial*>& trials) {
    std::vector<double> shares;
    for (const Trial* trial : trials) append(shares, analysis_.path_of(*trial).stalls);
    const auto usual_rate = [&](int rank) { return analysis_.ranks[rank].usual_rate; };
    fault.rate = median(std::move(shares)) * median(transformed(fault.ranks, usual_rate));
    fault.expected = expected_;
    fault.symptom = Symptom::stalls;
    if (fault.status() != Status::pass) analysis_.found.faults.push_back(std::move(fault));
  }

  /// A stall there would show that it is the rank's own adapter, and not the uplinks.
  void cross_check_inside_leaf(int rank) {
    const NetworkSwitch* leaf = leaf_above(rank, analysis_.limits.switches);
    if (leaf == nullptr) return;
    for (const auto& [partner, path] : analysis_.ranks[rank].paths) {
      if (leaf->is_above[partner] && path.cross_checks < limits_.stall_repeats) analysis_.plan.add(rank, partner);
    }
  }

  void judge_path(const Trial& trial, bool an_adapter_is_blamed) {
    if (trial.confirmed) {
      const auto kind = rail_.is_lone_pair() ? LinkFault::Kind::either_end : LinkFault::Kind::path;
      return add_fault({kind, trial.ends}, {&trial});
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
