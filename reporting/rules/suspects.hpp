#pragma once

#include <optional>
#include <string>
#include <vector>

#include "reporting/analysis/probe_rates.hpp"
#include "reporting/criteria/limits.hpp"
#include "reporting/evidence/evidence.hpp"

// Which GPUs are slow. A live run asks this whom to retest, and the verdict asks it whom to blame.

namespace gpuaccept::acceptance {

struct Suspect {
  enum class State : std::uint8_t { untested, cleared, unsure, confirmed };

  int rank = 0;
  State state = State::untested;
  analysis::Standing standing;  ///< in the retest, if it had one
};

/// One measure, with each GPU held to those of its model.
struct PeerReview {
  /// On CPUs and for tiny probes, where other work and launch costs swamp small differences.
  bool rough = false;
  std::vector<Limit> limits;                    ///< on the shortfall, the failing one first
  std::map<int, analysis::Standing> standings;  ///< in the first round, of the ranks that have peers
  std::vector<Suspect> suspects;                ///< the worst in the first round comes first
};

/// Whether GPUs of this model can be held to each other in a probe.
bool are_peers(const ProbeKind& kind, const std::string& gpu_name);

PeerReview review_peers(const Results& results, const analysis::Measure& measure, const Policy& policy);

/// One GPU against what its model is known to sustain.
struct FloorStanding {
  int rank = 0;
  double rate = 0;  ///< the better of its first round and its retest
  double floor = 0;
  bool from_site = false;

  double shortfall() const { return 1 - rate / floor; }
};

/// Leaves out the GPUs for which there is no figure.
std::vector<FloorStanding> review_floors(const Results& results, const analysis::Measure& measure,
                                         const Baseline& site);
std::vector<Limit> floor_limits(const Policy& policy);

struct Retest {
  std::string probe;
  int number = 1;
  /// These ranks, one at a time. When empty, every rank is measured again just as it was at first: a GPU that is
  /// slow only beside its working neighbours would pass alone.
  std::vector<int> alone;

  bool operator==(const Retest&) const = default;
  static constexpr void fields(auto& field) { field.others(&Retest::probe, &Retest::number, &Retest::alone); }
};

/// What to measure next, among one test's solo steps or, for an empty `test`, the other probes. It runs dry after a
/// few rounds.
std::vector<Retest> plan_retests(const Results& results, const Criteria& criteria, const std::string& test);

}  // namespace gpuaccept::acceptance
