#pragma once

#include <string>
#include <utility>
#include <vector>

#include "reporting/analysis/probe_rates.hpp"
#include "reporting/criteria/policy.hpp"
#include "reporting/evidence/evidence.hpp"
#include "reporting/rules/expected_rates.hpp"

// Which GPUs are slow. A live run asks this whom to recheck, and the verdict asks it whom to blame.

namespace gpuaccept::acceptance {

inline constexpr Limit clocks_warn{"clocks.warn_from", 0.07, Unit::fraction, Source::ours, warns_from};
inline constexpr Limit straggler_warns{"straggler.warn_from", 0.05, Unit::fraction, Source::ours, warns_from};
inline constexpr Limit straggler_fails{"straggler.fail_from", 0.10, Unit::fraction, Source::ours, fails_from};
inline constexpr Limit noisy_straggler_fails{"straggler.rough_fail_above",
                                             0.50,
                                             Unit::fraction,
                                             Source::ours,
                                             fails_above,
                                             "In place of both on CPUs, and for tiny probes."};
inline constexpr Limit cpu_straggler_fails{
    "straggler.cpu_fail_above",
    0.60,
    Unit::fraction,
    Source::ours,
    fails_above,
    "A CPU rank must be past this too. A sound one that shares its core loses half its rate."};
inline constexpr Limit memory_straggler_warns{
    "straggler.memory_warn_from",
    0.02,
    Unit::fraction,
    Source::ours,
    warns_from,
    "In place of warn_from for memory bandwidth, in which healthy GPUs hardly differ."};
inline constexpr Limit straggler_margin{
    "straggler.most_noise_margin",
    0.0035,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "A GPU warns only if it is past the limit by more than its noise, or by this much."};
inline constexpr Limit noise_between_rounds{
    "straggler.round_noise_factor",
    2,
    Unit::rate,
    Source::ours,
    std::nullopt,
    "That noise is this many times what a round's own samples suggest, since rounds differ more."};
inline constexpr Limit noisy_recheck_share{
    "straggler.rough_recheck_share",
    0.5,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "Noise hides faults too, so CPUs and tiny probes are measured again from this share of their limit."};
inline constexpr Limit most_rechecked_alone{
    "straggler.most_cpu_suspect_count",
    4,
    Unit::count,
    Source::ours,
    std::nullopt,
    "How many slow CPU ranks are measured again. Each takes a turn of the whole job."};
inline constexpr Limit late_sample{
    "stalls.late_sample_factor",
    analysis::late_factor,
    Unit::rate,
    Source::ours,
    std::nullopt,
    "A probe's sample is late when it takes this many times as long as its GPU's median."};
inline constexpr Limit most_rechecks{
    "straggler.most_recheck_count",
    3,
    Unit::count,
    Source::ours,
    std::nullopt,
    "How often a probe is repeated to settle a suspect; the second is for CPUs and tiny probes."};
inline constexpr Limit most_noisy_rechecks{"straggler.most_rough_recheck_count", 6, Unit::count, Source::ours};

struct Suspect {
  enum class State : std::uint8_t { untested, cleared, unsure, confirmed };

  int rank = 0;
  State state = State::untested;
  analysis::PeerComparison comparison;  ///< in the recheck, if it had one
};

/// One measure, with each GPU held to those of its model.
struct PeerReview {
  bool noisy = false;
  Thresholds thresholds;                                ///< on the shortfall
  std::map<int, analysis::PeerComparison> comparisons;  ///< in the first round, of the ranks that have peers
  std::vector<Suspect> suspects;                        ///< the worst in the first round comes first
  analysis::PeerRules rules;
  double recheck_share = 1;        ///< of the limit, from which a noisy measure is rechecked
  std::vector<PartResult> doubts;  ///< about whole groups of peers, in the latest round
  /// Some GPU is past the warning limit in one round only. Its telemetry, which a running job lacks, may make it a
  /// suspect. Or the peers are in doubt after the first round.
  bool needs_another_round = false;
};

/// Whether GPUs of this model can be held to each other in a probe.
bool are_peers(const ProbeKind& kind, const std::string& gpu_name);

/// GPUs with the same one should be equally fast in a probe: a model, and for host copies what their path allows.
using PeerGroup = std::pair<std::string, double>;
/// [rank]
std::vector<PeerGroup> peer_groups(const Results& results, const ProbeKind& kind);

/// On CPUs and for tiny probes, other work and launch costs swamp small differences.
bool is_noisy(const Results& results, const analysis::Measure& measure);
Thresholds straggler_thresholds(const ProbeKind& kind, const Policy& policy);

PeerReview review_peers(const Results& results, const analysis::Measure& measure, const Policy& policy);

/// One GPU against what its model is known to sustain.
struct FloorComparison {
  int rank = 0;
  double rate = 0;  ///< the better of its first round and its recheck
  ProbeExpectation expected;

  double shortfall() const { return 1 - rate / expected.rate; }
};

/// Leaves out the GPUs for which there is no figure.
std::vector<FloorComparison> review_floors(const Results& results, const std::vector<ProbedGpu>& gpus,
                                           const analysis::Measure& measure, const Criteria& criteria);

/// The same against the order's rate for this probe, if it gives one.
std::vector<FloorComparison> review_ordered_rate(const analysis::Measure& measure, const Order& order);

struct Recheck {
  std::string probe;
  int number = 1;
  /// These ranks, one at a time. When empty, every rank is measured again just as it was at first: a GPU that is
  /// slow only beside its working neighbours would pass alone.
  std::vector<int> alone;

  bool operator==(const Recheck&) const = default;
  static constexpr void fields(auto& field) { field.others(&Recheck::probe, &Recheck::number, &Recheck::alone); }
};

/// What to measure next, among one test's measures or, for an empty `test`, those before any training. It soon runs
/// dry.
std::vector<Recheck> plan_rechecks(const Results& results, const Criteria& criteria, const std::string& test);

/// Whether the run's latest test would fall short in `stability`, and another repeat could settle that.
bool needs_further_repeat(const Results& results, const Policy& policy);

/// Measures whatever `plan()` lists, and asks it again, until it lists nothing. It is apart from the job's machinery so
/// that the simulated fleets, which tell how small a fault is found, go through this very loop.
void recheck_until_settled(const auto& plan, const auto& measure_again) {
  decltype(plan()) previous;
  // The same list comes again if its rechecks could measure nothing.
  for (auto rechecks = plan(); !rechecks.empty() && rechecks != previous; previous = std::exchange(rechecks, plan())) {
    for (const auto& recheck : rechecks) measure_again(recheck);
  }
}

}  // namespace gpuaccept::acceptance
