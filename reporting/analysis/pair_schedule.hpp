#pragma once

#include "reporting/analysis/fabric.hpp"

namespace gpuaccept::analysis {

/// No rank comes twice in a round. Its turns run one after another, and the pairs of a turn at once.
struct PairRound {
  int number = 0;
  bool cross_check = false;
  std::vector<std::vector<RankPair>> turns;  ///< none when the pair tests are over
};

/// Screens every rank with three partners on its rail, or with all of them; then cross-checks what is in doubt, for at
/// most 3 + log2(hosts) rounds. Each rail has a turn to itself, so that a pair has its hosts' adapters and buses alone.
class PairSchedule {
 public:
  PairSchedule(std::vector<Rank> ranks, FabricLimits limits, bool all_pairs);

  int screening_rounds() const { return screening_rounds_; }
  /// `test` holds the results of every round so far.
  PairRound next(const FabricTest& test);

 private:
  int screening_rounds_of(std::size_t hosts) const;
  std::vector<RankPair> screening_pairs(const std::vector<int>& rail, int round) const;

  std::vector<Rank> ranks_;
  FabricLimits limits_;
  bool all_pairs_;
  std::map<int, std::vector<int>> rails_;
  int screening_rounds_ = 0;
  int most_cross_check_rounds_ = 0;
  int rounds_given_ = 0;
};

}  // namespace gpuaccept::analysis
