#pragma once

#include <deque>

#include "reporting/analysis/network/between_rails.hpp"
#include "reporting/analysis/network/fabric.hpp"
#include "reporting/analysis/network/port_steering.hpp"

// What one pass over the fabric measures, and in what order. It is apart from the job's machinery, so that simulated
// clusters follow it too.

namespace gpuaccept::analysis {

/// No rank comes twice in a round. Its turns run one after another, and the pairs of a turn at once.
struct PairRound {
  int number = 0;
  bool cross_check = false;
  std::vector<std::vector<RankPair>> turns;  ///< none when the pair tests are over
  bool bisection = false;                    ///< its one turn has the pairs of every rail
  Steering steering;                         ///< empty where no rank is steered
  bool starts_over = false;                  ///< the steering has changed, so the earlier rounds tested other ports

  static constexpr void fields(auto& field) {
    field.others(&PairRound::number, &PairRound::cross_check, &PairRound::turns, &PairRound::bisection,
                 &PairRound::steering, &PairRound::starts_over);
  }
};

/// Files a pair's result under the path that it took. `ends` tell how each of its ranks sent its data.
void record_pair(FabricTest& test, const std::vector<Rank>& ranks, const PairRound& round, PairTest pair,
                 const std::array<Adapter, 2>& ends);

/// Screens every rank with partners on its rail, and then cross-checks what is in doubt, for a limited number of
/// rounds: first inside the NVLink domains, and then over the network. Each rail has a turn to itself, so that a pair
/// has its hosts' adapters and buses alone. If the first rounds show that ranks share ports needlessly, the screening
/// starts over with steering; and if NCCL does not obey that, it starts over once more without.
class PairSchedule {
 public:
  PairSchedule(std::vector<Rank> ranks, FabricLimits limits, bool all_pairs);

  /// `test` holds the results of every round so far.
  PairRound next(const FabricTest& test);
  const Steering& steering() const { return steering_; }

 private:
  using Turns = std::vector<std::vector<RankPair>>;
  void plan_screening(const FabricTest& test);
  bool has_tested_every_rank(const FabricTest& test) const;
  /// Returns whether it has changed.
  bool revise_steering(const FabricTest& test);
  Turns cross_check_turns(const FabricTest& test) const;

  std::vector<Rank> ranks_;
  FabricLimits limits_;
  bool all_pairs_;
  bool over_nvlink_ = true;
  bool planned_ = false;
  std::vector<Turns> screening_;
  std::size_t screened_ = 0;  ///< of those rounds
  Steering steering_;
  bool steering_planned_ = false;
  int cross_check_rounds_left_ = 0;
  int rounds_given_ = 0;
};

/// Pairs every rank, on all the rails, across the highest switches that can be crossed. Each round has other partners.
/// Without a topology they are drawn by chance.
std::vector<PairRound> bisection_rounds(const FabricTest& test, const std::vector<Rank>& ranks,
                                        const FabricLimits& limits, int rounds);

/// A round of pair tests, if it has turns; else a sweep.
struct FabricTask {
  Collective collective = Collective::all_reduce;
  SweepScope scope = SweepScope::host;  ///< a recheck takes only the largest size
  std::vector<int> rechecked;           ///< the ranks of a hosts' recheck
  PairRound round;
  RankGroups groups;              ///< where the scope does not tell them
  bool may_never_arrive = false;  ///< its data may have no way between rails, so it must be tried with a deadline first

  static constexpr void fields(auto& field) {
    field.others(&FabricTask::collective, &FabricTask::scope, &FabricTask::rechecked, &FabricTask::round,
                 &FabricTask::groups, &FabricTask::may_never_arrive);
  }
};

enum class Pairing : std::uint8_t { none, screen, all };

/// Enough for a network whose pairs all keep the same share. An uneven one gets more, as the policy says.
inline constexpr int usual_bisection_pairings = 6;

/// Inside the hosts, across them, the pairs, all the links at once, and last whatever crosses rails. Whatever looks
/// slow is measured again. `all_to_all_hosts` bounds the groups of the all-to-all between hosts; 0 leaves that out.
class FabricSchedule {
 public:
  FabricSchedule(const std::vector<Rank>& ranks, const FabricLimits& limits, std::vector<Collective> collectives,
                 Pairing pairing, int bisection_pairings = usual_bisection_pairings, int all_to_all_hosts = 0);

  /// `test` holds the results of every task so far. Gives nothing once the pass is over.
  std::optional<FabricTask> next(const FabricTest& test);

 private:
  enum class Phase : std::uint8_t {
    hosts,
    host_rechecks,
    job,
    pairs,
    more_pairings,
    across_rails,
    between_rails,
    job_rechecks,
    over
  };
  void plan_phase(const FabricTest& test);
  void plan_pairings(const FabricTest& test, int first, int end);
  void plan_test_across_rails();
  void plan_traffic_between_rails(const FabricTest& test);

  std::vector<Rank> ranks_;
  FabricLimits limits_;
  std::vector<Collective> collectives_;
  Pairing pairing_;
  int bisection_pairings_;
  int all_to_all_hosts_;
  PairSchedule pairs_;
  Phase phase_ = Phase::hosts;
  std::deque<FabricTask> waiting_;
};

}  // namespace gpuaccept::analysis
