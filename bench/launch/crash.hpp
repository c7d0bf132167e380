#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "bench/launch/attempt.hpp"
#include "bench/launch/launcher.hpp"
#include "reporting/results/verdict.hpp"

namespace gpuaccept::launching {

/// Ranks that a signal killed, or that stopped on an error of their own.
struct Crash {
  Death first;        ///< its signal is 0 for an error
  std::string error;  ///< empty for a signal
  std::set<std::string> hosts;
  int ranks = 0;

  bool struck_most_of(const Hosts& job) const;
  /// Whether it could as well have come from a bug or a memory limit, on any node.
  bool looks_shared() const;
  /// Whether it is the crash that ended the step before, and so has outlived that one's nodes.
  bool repeats(const Crash& last, bool after_progress) const;
  std::string text(const std::string& who) const;
};

/// The first death on these hosts, and those of the same signal. Ranks that lose a peer may die of another.
std::optional<Crash> crash_among(const std::vector<Death>& deaths, const std::set<std::string>& hosts);

/// Adds the crash that cut a step short to its results, for a step that is not resumed without the crash's nodes.
/// Nothing could then clear a node, so a crash that looks shared names none.
void record_deaths(const std::vector<Death>& deaths, Attempt& attempt);

/// The errors of an attempt's ranks, but for those on hosts that `verdict` fails for something else too.
std::optional<Crash> crash_by_error(const Attempt& attempt, const Verdict& verdict);

}  // namespace gpuaccept::launching
