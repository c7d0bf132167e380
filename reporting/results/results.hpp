#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "reporting/results/benchmark_point.hpp"
#include "reporting/results/energy.hpp"
#include "reporting/results/fabric.hpp"
#include "reporting/results/fields.hpp"
#include "reporting/results/gpu_path.hpp"
#include "reporting/results/inventory.hpp"
#include "reporting/results/node_check.hpp"
#include "reporting/results/op_profile.hpp"
#include "reporting/results/probes.hpp"
#include "reporting/results/progress.hpp"
#include "reporting/results/self_test.hpp"
#include "reporting/results/step_checks.hpp"
#include "reporting/results/steps.hpp"
#include "reporting/results/telemetry.hpp"

// The raw record of one job: what bench/ fills in and the results file holds. Nothing here is derived.
// Times "on the run's clock" are seconds since Provenance::start_time.

namespace gpuaccept {

/// Stands wherever a step was never run.
inline constexpr float never_run = std::numeric_limits<float>::quiet_NaN();

/// What started a job's ranks, which decides the form of the commands that its verdict advises.
enum class LauncherKind : std::uint8_t { unknown, slurm, ssh, kubernetes };
inline constexpr std::array<std::string_view, 4> launcher_names{"unknown", "slurm", "ssh", "kubernetes"};

struct Provenance {
  std::string command;  ///< "run"
  std::string command_line;
  std::string start_time;                            ///< ISO 8601, UTC
  std::string job_id;                                ///< the scheduler's; empty outside one
  std::map<std::string, std::string> versions;       ///< "gpuaccept", "mpi", "cuda", "nccl"...
  std::map<std::string, std::string> environment;    ///< the variables that bear on the results
  std::map<std::string, std::string> library_paths;  ///< the file that rank 0 loaded for each of NVIDIA's libraries
  LauncherKind launcher = LauncherKind::unknown;

  bool operator==(const Provenance&) const = default;
  static constexpr void fields(auto& field) {
    field("command", &Provenance::command);
    field("command_line", &Provenance::command_line);
    field("start_time", &Provenance::start_time);
    field("job_id", &Provenance::job_id);
    field("launcher", &Provenance::launcher, {.words = launcher_names, .may_be_absent = true});
    field.others(&Provenance::versions, &Provenance::environment, &Provenance::library_paths);
  }
};

/// One process of the job. The GPU's fields stay empty, or 0, without a GPU or where they could not be read.
struct Rank {
  std::string host;
  int local_rank = 0;
  std::string device;         ///< "cuda:0", "cpu", or empty when the rank has none
  std::string no_gpu_reason;  ///< CUDA's own words, when it gave this rank no GPU
  std::string gpu_name;
  std::string gpu_uuid;  ///< a MIG slice's own, so that two slices of one GPU differ
  std::string pci_address;
  std::string serial;
  std::int64_t memory_bytes = 0;
  std::string compute_capability;  ///< "9.0"
  std::string cpu_set;             ///< "0-7,64-71"
  bool shares_gpu = false;         ///< on purpose, with --share-gpu. Its `host` is then its own, as in "node07#1"
  std::string nvlink_domain;  ///< the cluster's UUID, a dot and the clique; empty where NVLink ends inside the host
  std::string nvlink_fabric_problem;  ///< why the GPU has not joined that fabric in good health
  int memory_clock_mhz = 0;           ///< the highest; 0 where this and the bus do not tell the GPU's bandwidth
  int memory_bus_bits = 0;

  bool has_gpu() const { return device.starts_with("cuda"); }
  /// Data move twice in each cycle of the clock that CUDA reports, with HBM and GDDR alike. 0 where unknown.
  double peak_memory_gb_per_second() const { return 2e-3 * memory_clock_mhz * memory_bus_bits / 8; }
  bool operator==(const Rank&) const = default;
  static constexpr void fields(auto& field) {
    field("host", &Rank::host);
    field("local_rank", &Rank::local_rank);
    field("device", &Rank::device);
    field("no_gpu_reason", &Rank::no_gpu_reason);
    field("gpu_name", &Rank::gpu_name);
    field("gpu_uuid", &Rank::gpu_uuid);
    field("pci_address", &Rank::pci_address);
    field("serial", &Rank::serial);
    field("memory_bytes", &Rank::memory_bytes, {.units = "byte"});
    field("compute_capability", &Rank::compute_capability);
    field("cpu_set", &Rank::cpu_set);
    field("shares_gpu", &Rank::shares_gpu, {.may_be_absent = true});
    field("nvlink_domain", &Rank::nvlink_domain, {.may_be_absent = true});
    field("nvlink_fabric_problem", &Rank::nvlink_fabric_problem, {.may_be_absent = true});
    field("memory_clock_mhz", &Rank::memory_clock_mhz, {.units = "MHz", .range = not_negative, .may_be_absent = true});
    field("memory_bus_bits", &Rank::memory_bus_bits, {.units = "bit", .range = not_negative, .may_be_absent = true});
  }
};

/// What each GPU computes in a step.
struct Workload {
  std::string model;
  std::string size = "full";   ///< or "tiny"
  std::string precision;       ///< empty only in imported results that do not state it
  int batch_size_per_gpu = 0;  ///< the samples of one step, which are those of all its `accumulate` batches
  int seq_length = 0;          ///< 0 for a model that has no sequence
  int num_classes = 0;
  int default_batch_size = 0;  ///< the model's own, even on a card that is given a smaller one
  bool default_shape = false;
  bool default_precision = false;  ///< the model's default on this GPU
  double learning_rate = 0;
  std::uint64_t seed = 0;
  bool fixed_batch = false;
  std::string gradient_buckets = "fp32";  ///< or "bf16": the type that is all-reduced
  std::string attention;           ///< "flash" or "unfused"; empty for a model without any, and where it is not stated
  std::string attention_fallback;  ///< why it is unfused, where these GPUs should have had flash attention
  int layers = 0;                  ///< 0 for a model whose depth is fixed
  std::string shard = "none";      ///< or "full"; empty in what is imported, until with_defaults()
  bool checked = false;            ///< every step's arithmetic was compared, which makes it a workload of its own
  std::string shape_changes;       ///< the sizes, but for `layers`, that are not the model's own: "experts=16,top_k=2"
  int accumulate = 1;
  bool recompute = false;
  // As they were asked for; 0 for as many GPUs as can be. A test has the sizes that it took.
  int expert_group = 0;
  int shard_group = 0;

  /// What --batch-size gave.
  int batch_of_pass() const { return batch_size_per_gpu / accumulate; }
  bool operator==(const Workload&) const = default;
  static constexpr void fields(auto& field) {
    field("model", &Workload::model);
    field("size", &Workload::size);
    field("precision", &Workload::precision);
    field("batch_size_per_gpu", &Workload::batch_size_per_gpu, {.range = above_zero});
    field("seq_length", &Workload::seq_length);
    field("num_classes", &Workload::num_classes);
    field("default_batch_size", &Workload::default_batch_size);
    field("default_shape", &Workload::default_shape);
    field("default_precision", &Workload::default_precision);
    field("learning_rate", &Workload::learning_rate);
    field("seed", &Workload::seed);
    field("fixed_batch", &Workload::fixed_batch);
    field("gradient_buckets", &Workload::gradient_buckets, {.may_be_absent = true});
    field("attention", &Workload::attention, {.may_be_absent = true});
    field("attention_fallback", &Workload::attention_fallback, {.may_be_absent = true});
    field("layers", &Workload::layers, {.range = not_negative, .may_be_absent = true});
    field("shard", &Workload::shard, {.may_be_absent = true});
    field("checked", &Workload::checked, {.may_be_absent = true});
    field("shape_changes", &Workload::shape_changes, {.may_be_absent = true});
    field("accumulate", &Workload::accumulate, {.range = above_zero, .may_be_absent = true});
    field("recompute", &Workload::recompute, {.may_be_absent = true});
    field("expert_group", &Workload::expert_group, {.range = not_negative, .may_be_absent = true});
    field("shard_group", &Workload::shard_group, {.range = not_negative, .may_be_absent = true});
  }
};

/// One workload trained on a group of ranks, or on several disjoint groups of one size at once.
/// The arrays are row-major, and their `rank` axis follows `ranks`.
struct TrainingTest {
  std::string name;  ///< "resnet50-32"; unique in a run, and free of '/'
  Workload workload;
  std::string backend;  ///< "nccl" or "mpi"
  std::int64_t parameters = 0;
  double flops_per_step = 0;  ///< on one GPU
  std::vector<int> ranks;     ///< indices into Results::ranks, group after group
  int groups = 1;

  std::vector<std::int64_t> steps_planned;   ///< [repeat]; under --duration, what a finished repeat turned out to hold
  std::vector<std::int64_t> steps_run;       ///< [repeat]; a NaN loss before this step was computed, not left out
  std::vector<float> step_seconds;           ///< [repeat, rank, step]
  std::vector<float> loss;                   ///< [repeat, rank, step]
  std::vector<float> solo_step_seconds;      ///< [rank, solo_step], communication off
  std::vector<double> repeat_start_seconds;  ///< [repeat, rank], on the run's clock; NaN where never run
  std::vector<double> repeat_end_seconds;    ///< [repeat, rank]

  int further_repeats = 0;  ///< how many of the last repeats were added, as the planned ones were not steady
  int nccl_sms = 0;         ///< the most SMs that NCCL was allowed; 0 where that was left to NCCL and its variables

  std::vector<StepWindow> windows;  ///< in order; older files have none
  // A test that is too large to keep every step has these in their place, and a `step` axis of no length.
  bool summarised = false;
  std::vector<WindowCell> cells;  ///< [window, rank]
  std::vector<OutlyingStep> outlying_steps;
  std::int64_t outlying_steps_left_out = 0;

  std::vector<CheckedRank> checked_ranks;  ///< [rank]; none unless the workload is checked
  std::vector<WrongStep> wrong_steps;
  std::int64_t collective_checks = 0;  ///< how often its groups exchanged known values
  std::vector<WrongCollective> wrong_collectives;

  OpProfile profile;

  std::string shape;  ///< all the model's sizes, as --shape takes them; empty for a model whose sizes are fixed
  // How many ranks divided the experts, and the shards; 0 where that is not recorded.
  int expert_ranks = 0;
  int shard_ranks = 0;
  // In the timed steps of all ranks: how often a token chose an expert, and how often that expert was full.
  double routed_choices = 0;
  double dropped_choices = 0;

  /// The ranks in each group.
  int world_size() const { return static_cast<int>(ranks.size()) / groups; }
  std::size_t repeats() const { return steps_planned.size(); }
  /// The length of the `step` axis.
  std::size_t steps() const { return step_seconds.empty() ? 0 : step_seconds.size() / (repeats() * ranks.size()); }
  std::size_t solo_steps() const { return ranks.empty() ? 0 : solo_step_seconds.size() / ranks.size(); }

  /// One rank's steps in one repeat, out of `step_seconds` or `loss`.
  std::span<const float> row(const std::vector<float>& values, std::size_t repeat, std::size_t rank) const {
    return std::span(values).subspan((repeat * ranks.size() + rank) * steps(), steps());
  }

  const WindowCell& cell(std::size_t window, std::size_t rank) const { return cells[window * ranks.size() + rank]; }

  bool operator==(const TrainingTest&) const = default;
  static constexpr void fields(auto& field) {
    field("backend", &TrainingTest::backend);
    field("parameters", &TrainingTest::parameters);
    field("flops_per_step", &TrainingTest::flops_per_step);
    field("further_repeats", &TrainingTest::further_repeats, {.range = not_negative, .may_be_absent = true});
    field("nccl_sms", &TrainingTest::nccl_sms, {.range = not_negative, .may_be_absent = true});
    field("summarised", &TrainingTest::summarised, {.may_be_absent = true});
    field("outliers_left_out", &TrainingTest::outlying_steps_left_out, {.range = not_negative, .may_be_absent = true});
    field("collective_checks", &TrainingTest::collective_checks, {.range = not_negative, .may_be_absent = true});
    field("shape", &TrainingTest::shape, {.may_be_absent = true});
    field("expert_ranks", &TrainingTest::expert_ranks, {.range = not_negative, .may_be_absent = true});
    field("shard_ranks", &TrainingTest::shard_ranks, {.range = not_negative, .may_be_absent = true});
    field("routed_choices", &TrainingTest::routed_choices, {.range = not_negative, .may_be_absent = true});
    field("dropped_choices", &TrainingTest::dropped_choices, {.range = not_negative, .may_be_absent = true});
    field.array("steps_planned", &TrainingTest::steps_planned, {"repeat"});
    field.array("steps_run", &TrainingTest::steps_run, {"repeat"});
    field.array("step_seconds", &TrainingTest::step_seconds, {"repeat", "rank", "step"},
                {.units = "s", .range = elapsed_time});
    field.array("loss", &TrainingTest::loss, {"repeat", "rank", "step"});
    field.array("solo_step_seconds", &TrainingTest::solo_step_seconds, {"rank", "solo_step"},
                {.units = "s", .range = elapsed_time});
    field.array("repeat_start_seconds", &TrainingTest::repeat_start_seconds, {"repeat", "rank"}, {.units = "s"});
    field.array("repeat_end_seconds", &TrainingTest::repeat_end_seconds, {"repeat", "rank"}, {.units = "s"});
    field.others(&TrainingTest::name, &TrainingTest::workload, &TrainingTest::ranks, &TrainingTest::groups,
                 &TrainingTest::windows, &TrainingTest::cells, &TrainingTest::outlying_steps,
                 &TrainingTest::checked_ranks, &TrainingTest::wrong_steps, &TrainingTest::wrong_collectives);
    field.others(&TrainingTest::profile);
  }
};

/// One line of what `accept` set out to do.
struct PlannedTest {
  std::string name;   ///< of the TrainingTest that it should leave; for a row that was left out, a name for that row
  std::string row;    ///< "resnet50 on 4 nodes"
  std::string unfit;  ///< why the allocation cannot run it; empty when it can
  double seconds = 0;
  double credited_seconds = 0;  ///< of a soak: the rest of its length, which earlier attempts have run
  int row_number = 0;           ///< the place of its row in the plan, from 1; 0 where that is not recorded

  bool operator==(const PlannedTest&) const = default;
  static constexpr void fields(auto& field) {
    field("test", &PlannedTest::name);
    field("row", &PlannedTest::row);
    field("unfit", &PlannedTest::unfit);
    field("seconds", &PlannedTest::seconds, {.units = "s"});
    field("credited_seconds", &PlannedTest::credited_seconds,
          {.units = "s", .range = not_negative, .may_be_absent = true});
    field("row_number", &PlannedTest::row_number, {.range = not_negative, .may_be_absent = true});
  }
};

struct PlanRecord {
  std::string name;  ///< "quick", or a file's; empty for other commands
  std::string toml;  ///< its text
  std::vector<PlannedTest> tests;
  std::string flags;         ///< those of the command line that a retest must repeat, one on each line
  std::string resume_flags;  ///< those that --resume keeps, in the same form

  bool operator==(const PlanRecord&) const = default;
  static constexpr void fields(auto& field) {
    field("name", &PlanRecord::name);
    field("toml", &PlanRecord::toml);
    field("flags", &PlanRecord::flags, {.may_be_absent = true});
    field("resume_flags", &PlanRecord::resume_flags, {.may_be_absent = true});
    field.others(&PlanRecord::tests);
  }
};

enum class EventKind {
  rank_error,           ///< a rank died, or stopped on an error of its own
  communication_error,  ///< NCCL or MPI reported an error or a time-out
  hang,                 ///< a rank stopped making progress
  stopped_by_signal,    ///< every rank acknowledged a request to stop
  drill,                ///< --inject was given
  note,                 ///< worth keeping, and no fault
};
inline constexpr std::array<std::string_view, 6> event_kind_names{
    "rank_error", "communication_error", "hang", "stopped_by_signal", "drill", "note"};

struct Event {
  EventKind kind = EventKind::note;
  int rank = -1;  ///< the rank at fault; -1 when it is none or unknown
  std::string host;
  double time_seconds = 0;  ///< on the run's clock
  std::string message;

  bool operator==(const Event&) const = default;
  static constexpr void fields(auto& field) {
    field("kind", &Event::kind, {.words = event_kind_names});
    field("rank", &Event::rank, {.range = rank_or_none});
    field("host", &Event::host);
    field("time_seconds", &Event::time_seconds, {.units = "s"});
    field("message", &Event::message);
  }
};

/// A node that an acceptance went on without.
struct SetAside {
  std::string host;
  std::string reason;

  static constexpr void fields(auto& field) {
    field("host", &SetAside::host);
    field("reason", &SetAside::reason);
  }
};

struct Results {
  Provenance provenance;
  std::vector<Rank> ranks;
  std::vector<TrainingTest> training;
  Probes probes;
  std::vector<Event> events;
  std::vector<RankTelemetry> telemetry;  ///< one for each rank, or none
  std::vector<Finding> findings;         ///< in the ranks' NCCL and kernel logs, sorted by id
  bool complete = false;                 ///< the job did everything that it planned
  std::vector<FabricTest> fabric;
  PlanRecord plan;
  Inventory inventory;
  std::optional<EnergyProfile> energy;  ///< set in the results of `energy`, and in no others
  std::vector<SelfTestItem> self_test;  ///< of `selftest`, which writes no results file

  std::vector<GpuPath> paths;  ///< one for each rank, or none

  // Each time that an acceptance sets nodes aside, it starts a new attempt on the others, with ranks and a clock of its
  // own.
  std::vector<SetAside> set_aside;        ///< so far
  std::vector<Results> earlier_attempts;  ///< from the first

  std::vector<Phase> phases;  ///< in order; older files have none
  std::vector<Alert> alerts;
  std::optional<RunProgress> progress;  ///< only in a checkpoint
  std::optional<NodeCheck> node_check;  ///< only in the results of `check-node`

  /// Only in the results of `benchmark`, whose attempts are its job steps. The last one lists all of the plan's points,
  /// and an earlier one those that it began.
  std::vector<BenchmarkPoint> points;

  bool from_benchmark() const { return provenance.command == "benchmark"; }
  bool from_accept() const { return provenance.command == "accept"; }
  bool from_preflight() const { return provenance.command == "preflight"; }
  bool from_node_check() const { return provenance.command == "check-node"; }
  bool is_running() const { return progress && progress->running; }
  /// Such results train nothing, and are no acceptance.
  bool sweeps_only() const { return provenance.command == "collectives"; }
  /// Its ranks took turns on a GPU, so its speeds say nothing of the hardware.
  bool is_rehearsal() const { return !ranks.empty() && ranks.front().shares_gpu; }
};

/// Whether every repeat ran all its steps.
bool ran_to_the_end(const TrainingTest& test);

/// Nothing if its `start_time` cannot be read.
std::optional<double> unix_start_seconds(const Provenance& provenance);

std::set<std::string> hosts_of(const Results& results);

/// The most single steps that any repeat holds.
std::size_t longest_repeat(const TrainingTest& test);

/// Gives the `step` axis this length, in place. Steps that are added were never run.
void resize_steps(TrainingTest& test, std::size_t steps);

/// Adds a further repeat, none of whose steps has run.
void add_further_repeat(TrainingTest& test);

/// The length at which an unfinished test is stored: all of a small one, and of a large one only what was run.
std::size_t steps_worth_storing(const TrainingTest& test);

/// When each of one rank's single steps began, on the run's clock; NaN for those that never ran.
std::vector<double> step_start_seconds(const TrainingTest& test, std::size_t repeat, std::size_t rank);

/// [rank]: in all the run's tests.
std::vector<std::int64_t> checked_steps_by_rank(const Results& results);

/// " --shape experts=16 --recompute": its shape's changes, and how it is accumulated, recomputed and divided. Each flag
/// follows a space, and is safe in a shell. Empty where all of those are the defaults.
std::string recipe_flags(const Workload& workload);

/// The run's phases, sorted. Of an older file only the repeats are known.
std::vector<Phase> phases_of(const Results& results);
/// The one that has the middle of the sample in it; null between phases.
const Phase* phase_of(const GpuSample& sample, const std::vector<Phase>& phases);

}  // namespace gpuaccept
