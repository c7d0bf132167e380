#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "reporting/results/finding.hpp"
#include "reporting/results/results.hpp"

namespace gpuaccept {

enum class Status { pass, warn, fail, not_measured, not_applicable };
enum class Outcome { pass, warn, incomplete, fail };
enum class Scope { acceptance, performance, partial };
/// Who set a limit.
enum class Source { playbook, ours, overridden };

/// As JSON and the results file spell them.
std::string_view name_of(Status status);
std::string_view name_of(Outcome outcome);
std::string_view name_of(Scope scope);
std::string_view name_of(Source source);

inline bool falls_short(Status status) { return status == Status::warn || status == Status::fail; }
/// Orders statuses by what they do to a verdict: a gap may hide a failure, so it outweighs a warning.
int gravity(Status status);

/// One rule applied to one test, or to a whole run.
struct Check {
  std::string id;
  std::string test;  ///< empty for a check of a whole run
  Status status = Status::not_measured;
  bool required = false;  ///< `not_measured` then makes the verdict INCOMPLETE
  std::optional<double> value;
  std::optional<double> threshold;  ///< the limit that was crossed; for a pass, the one that was met
  std::string comparison;           ///< how a good value stands to the threshold: ">", ">=", "<" or "<="
  std::string unit;                 ///< "fraction", "C", or empty for a count
  Source source = Source::playbook;
  std::vector<int> ranks;  ///< the culprits
  std::vector<std::string> hosts;
  std::string detail;  ///< what was seen
  std::string advice;  ///< what to do next
  /// The hosts of each group that fell short. They trained together, so one of them may have held back the rest.
  std::vector<std::set<std::string>> groups;
  /// Every host but the culprits was measured, and passed. Without this, a retest of the culprits leaves a gap.
  bool clears_the_rest = false;
  bool across_hosts = false;  ///< it rests on traffic between hosts, so no retest of one host can replace it
};

/// One row of the scaling table.
struct TestFigures {
  std::string name;
  Workload workload;
  std::string gpu_name;  ///< "cpu" on CPUs; empty when unknown or mixed
  std::string device;
  std::string backend;
  int world_size = 0;
  int groups = 1;  ///< of that size, at once; the figures are then those of the slowest
  int repeats = 0;
  double total_seconds = 0;
  double step_seconds = 0;
  double samples_per_second = 0;
  std::optional<double> scaling_efficiency;
  std::optional<double> joules_per_sample;  ///< of the GPUs alone
  std::optional<double> tflops;             ///< of each GPU, counting matrix products only
  std::optional<double> share_of_peak;      ///< of the datasheet's, in this precision
  /// The mean step less the slowest rank's solo step: what the all-reduces add. Never below 0.
  std::optional<double> exposed_communication_seconds;
};

/// A policy value that differs from the built-in one, both as TOML spells them.
struct Override {
  std::string key;
  std::string value;
  std::string built_in;
};

/// A file that was judged, and a few figures that show how it was read.
struct Input {
  std::string file;
  std::string kind;  ///< "results", "summary", or a kind of log or table
  std::vector<std::pair<std::string, std::optional<double>>> values;
};

/// A check that did not pass, and what a later retest of its hosts did to it.
struct Replacement {
  std::string id;
  std::string test;
  Status before = Status::fail;
  std::string detail;  ///< what the first file showed
  std::string file;
  std::string retest_file;
  std::vector<std::string> hosts;  ///< those that the retest covered
  bool replaced = false;           ///< else the first result stands
  std::string reason;              ///< what the retest showed, or why it is not enough
};

struct Verdict {
  Outcome outcome = Outcome::incomplete;
  Scope scope = Scope::partial;
  std::vector<Check> checks;
  std::vector<Finding> findings;
  std::vector<TestFigures> tests;
  std::vector<Input> inputs;
  std::vector<std::string> not_checked;  ///< what an acceptance needs and this evidence does not cover
  std::vector<Override> overrides;
  std::vector<Replacement> replacements;
  /// What the built-in policy and baselines make of the same evidence; set only when others were used.
  std::optional<Outcome> built_in_outcome;
  std::vector<std::string> notes;
  std::vector<EnergyFigures> energy;  ///< one for each energy profile in the evidence
};

/// The culprits in those of a check's groups that have no host which is `named` by a sharper check, or was and has been
/// retested.
std::set<std::string> hosts_of_unexplained_groups(const Check& check, const Verdict& verdict,
                                                  const std::function<bool(const std::string&)>& named);

/// The hosts to take out of service, each with the ids of the checks that it failed. A slow group's hosts are among
/// them only if no sharper check names one of the group.
std::map<std::string, std::set<std::string>> failed_hosts(const Verdict& verdict);

/// What an operator would type to keep jobs off those hosts. Names that Slurm could not have are left out.
struct DrainAdvice {
  std::string exclude;                ///< a host list for --exclude; empty when no host is to blame
  std::vector<std::string> commands;  ///< quoted for a shell
};
DrainAdvice drain_advice(const Verdict& verdict);

}  // namespace gpuaccept
