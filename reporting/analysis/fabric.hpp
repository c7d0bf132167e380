#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "reporting/results/results.hpp"

// Which links are slow. A live run asks this what to measure again, and the verdict asks it whom to blame.
// Rates are bus bandwidths in bytes per second. A rail is the ranks that have one local rank.

namespace gpuaccept::analysis {

struct FabricLimits {
  double suspect_shortfall = 0;      ///< a result that is further than this below its peers' is slow
  double least_bytes = 0;            ///< smaller messages time the latency, which differs between healthy paths
  double least_bytes_for_rates = 0;  ///< and these do not reach a link's known rate
  double share_of_line_rate = 0;
  /// The ranks compete for CPUs. So the fastest iteration counts, in place of the median; suspects are cross-checked
  /// one at a time; and no rate is expected of a link, or of a host's memory.
  bool shared_cpus = false;
  std::map<std::string, double> floors_of_8_gpus;  ///< for an all-reduce inside a host, by the GPUs' name
};

struct LinkFault {
  enum class Kind : std::uint8_t {
    host,         ///< slow on every rail
    adapter,      ///< one rank is slow with every partner
    path,         ///< two ranks are slow together, and well with others
    either_end,   ///< two ranks are slow together, and have no others
    rail,         ///< all of a rail is under its adapters' rate
    inside_host,  ///< a host's own all-reduce
  };

  Kind kind;
  std::vector<int> ranks;
  double rate = 0;
  double expected_rate = 0;
  bool against_peers = true;  ///< else against a line rate or a published floor

  double shortfall() const { return 1 - rate / expected_rate; }
};

using RankPair = std::array<int, 2>;

struct LinkFindings {
  std::vector<LinkFault> faults;  ///< each confirmed by a cross-check, or for a host by a recheck
  std::vector<int> unconfirmed;   ///< ranks that were slow, and were not measured again
  std::vector<int> untested;
  std::vector<int> uncompared;  ///< tested, with neither peers nor a known rate to hold them to
  std::optional<double> usual_rate;
  std::optional<double> known_rate;  ///< what the usual link should reach
  double worst_shortfall = 0;        ///< among the links that are not slow
};

struct PairFindings : LinkFindings {
  std::vector<RankPair> cross_checks;  ///< the next round, in which no rank comes twice; empty when nothing is in doubt
  int screened = 0;
  int slow_only_in_company = 0;  ///< of the screened pairs: those that were well when cross-checked
};

struct HostFindings : LinkFindings {
  std::vector<int> rechecks;  ///< the ranks of the hosts that are in doubt
};

PairFindings analyse_pairs(const FabricTest& test, const std::vector<Rank>& ranks, const FabricLimits& limits);
/// From each host's own all-reduce at the largest size.
HostFindings analyse_hosts(const FabricTest& test, const std::vector<Rank>& ranks, const FabricLimits& limits);

/// The ranks of each rail, by local rank.
std::map<int, std::vector<int>> rails_of(const std::vector<Rank>& ranks);

/// What healthy links reach. Faults only ever slow a link, so this holds until three quarters of them are faulty.
inline double upper_quartile(std::vector<double> rates) {
  const auto quartile = rates.begin() + std::ssize(rates) * 3 / 4;
  std::ranges::nth_element(rates, quartile);
  return *quartile;
}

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
