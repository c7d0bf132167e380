#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "models/graph/step_checks.hpp"
#include "reporting/results/step_checks.hpp"

// The vote on a segment of checked steps. It needs a few words from each rank, however many steps the segment has.

namespace gpuaccept::training {

/// What the reset left, and then the checks of each step.
using CheckLog = std::vector<models::StepChecks>;

/// The first step, from 1, that found other weights or optimiser's state than the one before it left.
std::optional<std::size_t> first_change_of_state(const CheckLog& log);

struct Ballot {
  std::uint64_t gradients = 0;  ///< a digest of every step's
  std::uint64_t replayed = 0;   ///< the same of the replay; without one, `gradients` again
  std::uint64_t replica = 0;
  bool state_changed = false;
  bool has_wrong_sums = false;
};
Ballot ballot_of(const CheckLog& timed, const CheckLog& replayed);

/// What the vote makes of one rank. A witness is a rank whose log shows in which steps this one went wrong.
struct Standing {
  bool compared = false;  ///< its gradients were; they are not if it worked on weights that had changed
  std::optional<StepFault> gradients;
  int gradient_witness = -1;  ///< -1 for its own replay
  int replica_witness = -1;   ///< -1 if it is like its replicas
  bool state_changed = false;
  bool wrong_sums = false;  ///< and no wrong gradient explains them

  bool is_sound() const { return !gradients && replica_witness < 0 && !state_changed && !wrong_sums; }
};

/// Who is compared with whom. All groups take the same batches, so a *pool* is all the test's ranks of one kind.
class Electorate {
 public:
  /// `kinds` has one for each rank of the job. A rank that is in no group has no vote.
  Electorate(const std::vector<std::vector<int>>& groups, const std::vector<std::string>& kinds, bool sharded);

  /// -1 for a rank that is in no group.
  int pool_of(int rank) const { return pools_[rank]; }
  /// Whether the timed steps alone cannot tell who is right.
  bool needs_replay(std::span<const Ballot> ballots) const;
  std::vector<Standing> tally(std::span<const Ballot> ballots) const;

 private:
  std::vector<int> pools_on_sound_weights(std::span<const Ballot> ballots) const;
  void blame_unrepeated(std::span<const Ballot> ballots, std::vector<Standing>& standings) const;
  void blame_sums(std::span<const Ballot> ballots, std::vector<Standing>& standings) const;

  std::vector<std::vector<int>> groups_;
  bool sharded_;
  std::vector<int> pools_;     ///< [rank]
  std::vector<int> replicas_;  ///< [rank]: a number for those of its pool that are in its group
};

}  // namespace gpuaccept::training
