#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "reporting/analysis/performance.hpp"
#include "reporting/evidence/evidence.hpp"
#include "reporting/results/verdict.hpp"

// A rule is one value that holds all that the program knows of a check. all_rules.hpp lists them.

namespace gpuaccept::acceptance {

/// What a rule gives: no check, one, or several.
struct Checks : std::vector<Check> {
  Checks() = default;
  Checks(Check one) { push_back(std::move(one)); }
  Checks(std::optional<Check> one) {
    if (one) push_back(std::move(*one));
  }
  void add(const Checks& more) { insert(end(), more.begin(), more.end()); }
};

// These limits act on several rules, or before any.
inline constexpr Limit allow_tiny_model{"run.allow_tiny_model", 0, Unit::on_off, Source::ours};
inline constexpr Limit judge_speed_on_cpu{"run.judge_speed_on_cpu", 0, Unit::on_off, Source::ours};
inline constexpr Limit most_inconsistency{"input_consistency.warn_above", 0.10, Unit::fraction, Source::ours,
                                          warns_above};

/// All that is being judged.
struct Case {
  Case(const Evidence& all_evidence, const Criteria& its_criteria);

  const Evidence& evidence;
  const Criteria& criteria;
  std::vector<analysis::Performance> tests;  ///< see combine_tests()
};

/// The results of `energy`.
struct EnergyCase {
  const Results& results;
  const EnergyProfile& profile;
  const EnergyFigures& figures;
  const Criteria& criteria;

  /// "run 2"
  std::string name_of(const EnergyRun& run) const { return "run " + std::to_string(&run - profile.runs.data() + 1); }
};

/// When a check that was not measured makes the verdict INCOMPLETE.
enum class Need {
  for_acceptance,  ///< in the results of `accept` and `run`
  for_accept,      ///< in those of `accept`
  for_every_job,   ///< in those of any command
  wherever_given,  ///< whenever the rule gives a check
  optional,
};

/// What a later run must do again to replace a check that did not pass.
enum class Redo {
  never,          ///< no later run replaces it
  whole_plan,     ///< on all the hosts and for as long: the fault ended the job, so the others were cut short too
  plan_on_node,   ///< the same plan, on the blamed hosts
  same_test,      ///< train; for a check of one test, the same workload on as many GPUs
  same_workload,  ///< the same, on any number of GPUs
  any_training,
  collectives,  ///< test the network, for which `collectives` is enough
  inventory,    ///< take it; the fleet is then judged again, with the retested hosts as they are now
};

enum class Load {
  any,
  sustained,  ///< the fault takes time to show, so the retest trains for half as long as the first run, or 10 minutes
};

/// A host that is slow throughout has no straggler by itself. So a rule that compares parts with each other also holds
/// a retest to the first run's hosts, and a retest that cannot be held to them replaces nothing.
struct FirstRunAsPeers {
  /// Gives no check where the two runs cannot be compared.
  std::function<Checks(const Results& retest, const Results& first, const Policy&)> compare;
  std::string_view objection = "the retest's figures cannot be compared with the first run's: use the same plan";
  bool good_host_will_do = false;  ///< a good host among the retested ones serves as the peer
};

/// It has no default, so that a new check cannot be cleared by a retest that nobody thought about.
struct RetestRule {
  RetestRule(Redo what, Load how_long, FirstRunAsPeers first_run = {})
      : redo(what), load(how_long), peers(std::move(first_run)) {}

  Redo redo;
  Load load;
  FirstRunAsPeers peers;
};

/// The report's heat maps.
enum class HeatMapOf { nothing, speed, temperature, links };

struct Rule {
  std::string_view id;
  Need need = Need::for_acceptance;
  RetestRule retest;
  Source source = Source::playbook;  ///< of a check that shows no limit
  std::string_view value;            ///< what its limits apply to; `gpuaccept policy` prints this above them
  std::vector<Limit> limits;

  // A rule has a function for each kind of evidence that it judges. The judge fills in `id`, `file` and `required`.
  std::function<Checks(const Results&, const Criteria&)> of_run;  ///< of `accept`, `run` or `collectives`
  std::function<Checks(const analysis::Performance&, const Case&)> of_test;
  std::function<Checks(const Case&)> of_other_files;  ///< logs, tables and summaries
  std::function<Checks(const EnergyCase&)> of_energy;
  std::function<Checks(const Results&, const Criteria&)> of_preflight;
  std::function<Checks(const Results&)> of_self_test;
  /// For what shows only when the results files are taken together. It sets the `file` of a check that is about one.
  std::function<Checks(const Evidence&, const Criteria&)> among_files;
  /// Gives its own checks the advice that depends on what the other rules found.
  std::function<void(std::vector<Check>& all, const Case&)> advise;

  bool rests_on_speed = false;      ///< so a rehearsal on a shared GPU cannot measure it
  bool slows_its_groups = false;    ///< a part that fails it holds back all that train with it
  bool follows_slowest = false;     ///< it judges the pace of ranks that train together, so such a part explains it
  bool proves_performance = false;  ///< summaries alone pass only if such a check could be judged
  HeatMapOf marks = HeatMapOf::nothing;
};

}  // namespace gpuaccept::acceptance
