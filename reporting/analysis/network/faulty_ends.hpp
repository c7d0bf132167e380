#pragma once

#include <array>
#include <set>
#include <span>
#include <string>
#include <vector>

// The one search for the faulty end of a link. A result tells only of all its ends together, so it takes several to
// name one. An end is a rank in the pair tests, and a host in the output of nccl-tests.

namespace gpuaccept::analysis {

/// What some ends achieved together.
struct Trial {
  std::vector<int> ends;
  bool bad = false;
  int weight = 1;         ///< how many of its bad results count against an end
  bool confirmed = true;  ///< it was bad when it was repeated, so it counts against a switch
  double rate = 0;        ///< the search does not read it
};

/// How much evidence it takes to blame an end.
struct SearchRules {
  bool intermittent = false;  ///< the fault comes and goes, so a good trial clears nobody
  int least_weight = 1;       ///< of the trials that point at the end
  int least_trials = 1;       ///< the bad ones that it was in, each with other partners
};

/// A switch of the given topology.
struct NetworkSwitch {
  std::string name;
  std::vector<bool> is_above;  ///< [end]
};

/// The lowest switch above an end, given `switches` from the leaves up. Null if there is none.
const NetworkSwitch* leaf_above(int end, std::span<const NetworkSwitch> switches);

/// How much evidence it takes to blame a switch, or to rule one out. The policy's keys give the reasons.
struct SwitchRules {
  double slow_share = 0;
  int confirmed_paths = 0;
  int least_ends_a_side = 0;
  int leaf_least_hosts = 0;
  int cut_off_partners = 0;
  int leaf_partners = 0;
};

using RankPair = std::array<int, 2>;

/// The next round of pair tests, in which no rank comes twice.
class CrossCheckPlan {
 public:
  /// `domains` is by rank. A pair inside one NVLink domain would not cross the network.
  explicit CrossCheckPlan(std::vector<int> domains) : domains_(std::move(domains)), busy_(domains_.size()) {}

  bool can_meet(int one, int other) const { return domains_[one] != domains_[other]; }
  bool is_busy(int rank) const { return busy_[rank]; }
  /// Returns whether the two were free.
  bool add(int one, int other);
  /// The same for a test whose result can blame a part, so that nothing may disturb it.
  bool add_decisive(int one, int other);

  const std::vector<RankPair>& pairs() const { return pairs_; }
  const std::set<RankPair>& decisive() const { return decisive_; }

 private:
  std::vector<int> domains_;
  std::vector<bool> busy_;
  std::vector<RankPair> pairs_;
  std::set<RankPair> decisive_;
};

/// What is known of the network between the ends.
struct Wiring {
  std::span<const NetworkSwitch> switches;  ///< from the leaves up
  bool one_switch = false;                  ///< all the ends share their leaf
  SwitchRules rules;
  std::set<int> with_own_cause;    ///< ends whose ports came up slow, which no switch explains
  CrossCheckPlan* plan = nullptr;  ///< takes the trials that would tell an end from a switch; null if none can be run
};

/// An end or a switch that is at fault.
struct BlamedPart {
  std::vector<int> ends;             ///< sorted
  std::vector<const Trial*> trials;  ///< the bad ones that it explains
  std::string switch_name;           ///< "s1 or s2" where both fit; empty where no topology names it
  bool may_be_ends = false;          ///< too few trials were among these ends to tell a switch from each of them
};

struct Blame {
  std::vector<BlamedPart> ends;  ///< one end each
  std::vector<BlamedPart> switches;
  std::vector<int> likely;  ///< trials point at these ends, and too few to blame them
  /// The bad trials that none of those explain. If good trials cleared all of one's ends, its path is at fault.
  std::vector<const Trial*> unexplained;
};

/// No two bad trials may have the same ends. Without `wiring`, no switch is considered. The result points into
/// `trials`.
///
/// 1. A good trial clears its ends.
/// 2. A switch of the topology is blamed if most trials that leave it are bad.
/// 3. A bad trial points at the only one of its ends that is not cleared, or else at the end that it shares with
/// others.
/// 4. A switch that no topology names is blamed if some ends are good together and bad with all others.
/// 5. Ends that a shared switch would explain as well are not blamed singly.
Blame find_faulty_ends(const std::vector<Trial>& trials, const SearchRules& rules, const Wiring* wiring);

}  // namespace gpuaccept::analysis
