#pragma once

#include <tuple>

#include "reporting/analysis/network/fabric.hpp"

// The parts of analyse_pairs(). Each symptom turns a rail's tests into trials, and gives those to find_faulty_ends().

namespace gpuaccept::analysis {

/// All the tests of one pair.
struct PathHistory {
  double best_rate = 0;
  double screening_rate = 0;  ///< 0 when it was not screened
  int tests = 0;
  int cross_checks = 0;
  double best_message_rate = 0;  ///< in small messages a second; 0 where they were not timed
  /// For each test that stalled, the rate of its mean iteration / that of its median one.
  std::vector<double> stalls;
  bool latest_stalled = false;
  bool latest_stalled_often = false;  ///< the latest test is slow even without its slowest iteration

  bool is_confirmed() const { return cross_checks > 0 && tests > 1; }
};

/// All the tests of one rank.
struct RankHistory {
  double best_rate = 0;
  /// The median with the partners that did not hold it back. The best rate rises with the number of partners, by luck.
  double usual_rate = 0;
  std::map<int, PathHistory> paths;  ///< by partner
};

/// The tested ranks of one rail. Its path is that of its usual rank, so that one whose port came up slow, or which lost
/// GPUDirect, does not lower its own bar.
struct Rail {
  std::vector<int> ranks;
  double line_rate = 0;  ///< 0 when unknown
  Route route = Route::unknown;
  Distance distance = Distance::unknown;
  std::set<int> slow_ports;     ///< the ranks whose ports came up under `line_rate`
  double known_rate = 0;        ///< what that path allows; 0 where nothing follows from it
  double rate = 0;              ///< what its healthy ranks reach
  std::vector<int> faster_few;  ///< ranks that are far ahead of that, and too few to be the reference
  ExpectedRate expected;        ///< of the rail as a whole
  bool has_known_rate = false;  ///< its own, or that of another rail through the same port

  auto path() const { return std::tuple(line_rate, route, distance); }
  /// Two hosts have but one result between them, so neither is the other's peer.
  bool is_lone_pair() const { return ranks.size() <= 2; }
};

/// What the symptoms share.
struct PairAnalysis {
  const FabricLimits& limits;
  std::vector<RankHistory> ranks;  ///< [rank]
  CrossCheckPlan plan;
  PairFindings found;

  const PathHistory& path_of(const Trial& trial) const { return ranks[trial.ends[0]].paths.at(trial.ends[1]); }
  /// One for each tested path of the rail.
  std::vector<Trial> trials_on(const Rail& rail) const;
  Wiring wiring_of(const Rail& rail) {
    return {limits.switches, limits.one_switch, limits.blame.of_switches, rail.slow_ports, &plan};
  }
};

/// The rails that have tested ranks. `ports` is by rank.
std::vector<Rail> describe_rails(const FabricTest& test, const std::vector<Rank>& ranks,
                                 const std::vector<std::string>& ports, const PairAnalysis& analysis);

// Each of these adds its faults to the findings, and to the plan the cross-checks that would settle its doubts.

void find_slow_links(const Rail& rail, PairAnalysis& analysis);
void find_stalls(const Rail& rail, PairAnalysis& analysis);
/// Once the searches have settled, the ranks that no failure names must be shown to be sound with each other.
void join_remaining_ranks(const Rail& rail, PairAnalysis& analysis);
/// Passes over the ranks in `explained`, which are in another fault.
void find_high_latency(const Rail& rail, const std::set<int>& explained, PairAnalysis& analysis);

/// The search's switch as a fault.
LinkFault fault_of_switch(const BlamedPart& part, double rate, const ExpectedRate& expected);

/// Joins the rails' faults that are one part's: all the adapters of a host, the rails of a switch, the ranks of a port.
std::vector<LinkFault> join_faults(std::vector<LinkFault> faults, const std::vector<Rank>& ranks,
                                   const std::vector<std::string>& ports, const std::vector<RankHistory>& histories);

}  // namespace gpuaccept::analysis
