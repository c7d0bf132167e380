#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "reporting/results/finding.hpp"
#include "reporting/results/part_result.hpp"
#include "reporting/results/results.hpp"

namespace gpuaccept {

enum class Outcome { pass, warn, incomplete, fail };
enum class Scope { acceptance, performance, partial };

/// As JSON and the results file spell them.
std::string_view name_of(Outcome outcome);
std::string_view name_of(Scope scope);

/// The report's heat map in which a check's GPUs are marked.
enum class HeatMapOf { nothing, speed, temperature, links };

/// The rows of one rule that have one status in one test or run, summed up for display. Nothing is decided from it.
struct Check {
  std::string id;
  std::string test;  ///< empty for a check of a whole run
  std::string file;  ///< empty for a log, a table or a summary
  Status status = Status::not_measured;
  bool required = false;
  std::optional<double> value;  ///< of the worst row; for a count, the sum
  std::optional<double> threshold;
  std::string comparison;
  std::string unit;
  Source source = Source::playbook;
  std::vector<Part> parts;
  std::string detail;
  std::string advice;
  std::set<std::string> faults;  ///< the ids by which a waiver names them
  bool explained = false;        ///< all its rows are the effects of other faults
  bool listed_singly = false;    ///< the terminal never folds it into a row with like ones
  HeatMapOf marks = HeatMapOf::nothing;

  /// The hosts and the ranks of its parts, sorted.
  std::vector<std::string> hosts() const;
  std::vector<int> ranks() const;
};

/// A part that failed or warned, with all that is known against it.
struct Culprit {
  Part::Kind kind = Part::Kind::host;
  std::string name;
  std::vector<std::string> hosts;
  std::vector<Rank> boards;  ///< a GPU; the GPU that uses an adapter; or, where all are blamed, those of a host
  bool by_links = false;     ///< those boards only mark the place of slow links
  Status status = Status::warn;
  std::map<std::string, Status> checks;   ///< the checks that blame it, by id
  std::map<std::string, Status> effects;  ///< the checks of the groups that it held back

  std::string adapter_serial;
  bool waived = false;

  bool is_drained() const { return status == Status::fail && is_on_one_host(kind); }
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
  /// The mean step less the slowest rank's solo step: what the collectives add. Never below 0.
  std::optional<double> exposed_communication_seconds;
  std::optional<double> dropped_share;  ///< of the tokens' choices of experts; none for a model without experts
  bool from_later_file = false;         ///< an earlier file has a test of its name, or is retested by this one
  std::string file;                     ///< of the run that measured it; empty for a summary, and for several runs

  /// Nothing for a model of images.
  std::optional<double> tokens_per_second_per_gpu() const {
    return workload.seq_length > 0 ? std::optional(samples_per_second * workload.seq_length / world_size)
                                   : std::nullopt;
  }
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

/// One host of the delivery, as it stands now.
struct Node {
  enum class Status : std::uint8_t { accepted, waived, untested, rejected };
  struct Entry {
    std::string start_time;
    std::string file;
    std::string what;
    bool uneventful = false;
  };

  std::string name;
  Status status = Status::untested;
  std::set<std::string> checks;      ///< those that keep it from a plain acceptance
  std::vector<std::string> serials;  ///< of its present GPUs; a UUID where the serial is unknown
  std::vector<Entry> history;        ///< one for each run that it was in
  double soak_seconds = 0;           ///< the least that any of its present GPUs is credited with
};
std::string_view name_of(Node::Status status);

/// A waiver, and what became of it.
struct WaiverUse {
  enum class State : std::uint8_t { unmatched, expired, refused, ambiguous, applied };

  std::string check;
  std::string part;  ///< "node17" or "serial 1654922006536"
  std::string reason;
  std::string expires;
  State state = State::unmatched;
  std::set<std::string> faults;  ///< the id of the fault that it covers; or those among which it must choose
};
std::string_view name_of(WaiverUse::State state);

/// Training time that one cause has cost.
struct LostTime {
  enum class Cause : std::uint8_t { heat, power, low_clock, slow_gpu, late_steps, slow_steps, failure };

  Cause cause = Cause::slow_steps;
  std::string part;  ///< "node40, GPU 3", "every GPU"; empty where nothing tells
  std::string host;
  std::string serial;
  double seconds = 0;
};
std::string_view name_of(LostTime::Cause cause);

/// How much of the timed training went at full speed. Of groups that trained at once, it takes the mean.
struct Goodput {
  double seconds = 0;
  std::vector<LostTime> lost;  ///< the largest first

  double share() const;
};

/// The early end of a job or of one of its attempts.
struct Interruption {
  enum class Cause : std::uint8_t { hang, crash, communication, failed_check, node_lost, unknown, stopped };

  Cause cause = Cause::unknown;
  std::string file;
  std::string start_time;          ///< of the run that it ended
  double after_seconds = 0;        ///< on that run's clock
  std::vector<std::string> hosts;  ///< at fault; empty where none is known
  std::string detail;
};
std::string_view name_of(Interruption::Cause cause);

/// How long the jobs ran, and how often they were interrupted. It decides nothing.
struct Reliability {
  double seconds = 0;                       ///< summed over the runs
  double node_seconds = 0;                  ///< each run's length times its nodes
  double soak_node_seconds = 0;             ///< the part of those that was credited as soak
  std::vector<Interruption> interruptions;  ///< in order of time

  std::map<Interruption::Cause, int> counts_by_cause() const;
  /// All the interruptions but the stops that were asked for.
  int unplanned() const;
  /// Of the unplanned interruptions; nothing without any.
  std::optional<double> mean_seconds_between() const;
  std::optional<double> mean_node_seconds_between() const;
};

/// How much of the delivery the acceptance speaks for.
struct Coverage {
  int largest_job_nodes = 0;  ///< the most accepted nodes that trained together
  double soak_seconds = 0;    ///< the least that an accepted node has had
  /// The fewest steps whose arithmetic was compared on an accepted GPU; where no node is accepted, on any GPU.
  std::int64_t checked_steps_per_gpu = 0;

  /// The share of steps that a fault must strike, for those to find it 95 times in 100. Nothing without any.
  std::optional<double> ruled_out_fault_rate() const;
};

/// One term of the order, and what the rows make of it.
struct Term {
  /// From the best to the worst.
  enum class State : std::uint8_t {
    holds,
    holds_with_warning,
    waived,
    holds_in_part,  ///< on every accepted node, but some other node falls short of it or cannot show it
    not_shown,
    broken,
  };

  std::string key;
  std::string title;
  std::string ordered;
  std::string measured;  ///< the worst on the accepted nodes; where none is accepted, on any. It may be empty
  State state = State::not_shown;
  std::vector<std::string> hosts;  ///< those on which it does not plainly hold
};
std::string_view name_of(Term::State state);

/// One figure of one part, as the latest run that had the part measured it. It is for monitoring, and decides nothing.
struct PartFigure {
  enum class Kind : std::uint8_t {
    rate,
    errors,
    temperature,
    thermal_margin,
    bit_error_rate,
    worn_banks,
    launch_seconds
  };

  Kind kind = Kind::rate;
  std::string name;  ///< of a probe or a counter
  std::string unit;  ///< of a rate
  double value = 0;
};

struct PartFigures {
  std::string host;
  int gpu = -1;        ///< its number on the host; -1 for any other part
  std::string part;    ///< of those others: "0000:16:00.0", "mlx5_0:1", "NUMA node 0"
  std::string serial;  ///< a GPU's; its UUID if it has none
  std::vector<PartFigure> figures;
};

/// A job that would settle some of what remains, once the causes are mended.
struct RetestJob {
  std::vector<std::string> hosts;  ///< as the launcher knows them
  std::size_t ranks_per_host = 0;
  bool on_cpus = false;
  std::vector<std::string> files;            ///< the results that it is judged with. It repeats the plan of the first
  std::vector<std::string> flags;            ///< for `accept`
  std::optional<double> time_limit_minutes;  ///< none for a brief one
};

struct Verdict {
  Outcome outcome = Outcome::incomplete;
  Scope scope = Scope::partial;
  std::vector<PartResult> parts;  ///< each rule's result on each part. The other members are views of these rows
  std::vector<Check> checks;
  std::vector<Culprit> culprits;  ///< those that failed first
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
  std::vector<Node> nodes;            ///< by name; only in an acceptance
  std::vector<std::string> headline;  ///< its main measurements, as in "bf16 GEMM 731 TFLOP/s"
  std::vector<WaiverUse> waivers;
  LauncherKind launcher = LauncherKind::unknown;  ///< of the latest run that knew its own
  std::vector<RetestJob> retests;
  std::vector<std::string> retest_commands;  ///< one for each of those, for that launcher; quoted for a shell
  std::optional<Coverage> coverage;          ///< only in an acceptance
  std::optional<Goodput> goodput;            ///< none without timed steps
  std::vector<PartFigures> part_figures;
  std::optional<Reliability> reliability;  ///< only in an acceptance
  std::vector<Term> terms;                 ///< of the order; only in an acceptance
};

/// "62 of 64 nodes accepted; 2 rejected (n[3,7])"; empty without nodes.
std::string summary_of(const Verdict& verdict);

// advice.cpp words these for each launcher. Where the launcher is unknown, they are Slurm's.

/// As the launcher knows these hosts, among all the `nodes`. Names that it could not have are left out.
std::vector<std::string> names_for(LauncherKind launcher, const std::set<std::string>& hosts,
                                   const std::vector<std::string>& nodes);

/// What an operator would type to keep jobs off the drained culprits.
struct DrainAdvice {
  std::string exclude;                ///< a host list; empty when no host is to blame
  std::string option;                 ///< for the launcher's command line, such as --exclude=n3; it may be empty
  std::vector<std::string> commands;  ///< quoted for a shell
};
DrainAdvice drain_advice(const Verdict& verdict);

/// Quoted for a shell.
std::string command_for(const RetestJob& retest, LauncherKind launcher);

}  // namespace gpuaccept
