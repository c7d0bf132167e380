#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "reporting/results/results.hpp"
#include "reporting/results/summary.hpp"

namespace gpuaccept::analysis {

struct Repeat {
  double samples_per_second = 0;
  double step_seconds = 0;
  double total_seconds = 0;
  bool finished = true;               ///< every planned step was timed on every rank
  double isolated_delay_seconds = 0;  ///< what late steps lost, where no more than two came in a row
  double longest_delay_seconds = 0;   ///< the most that one of those did
  bool further = false;               ///< its run added it, as the planned repeats were not steady
  int run = 0;                        ///< its run's place among those that were merged
};

/// Which late steps count as though they had been on time.
enum class Excused { nothing, one_step, isolated_steps };

/// The speed of one workload on one set of GPUs, from raw steps or from imported summaries.
struct Performance {
  std::string name;
  Workload workload;
  int world_size = 0;
  bool imported = false;
  bool on_gpu = false;
  std::string gpu_name;  ///< "cpu" on CPUs; empty when unknown, or when the ranks' GPUs differ
  std::string device;
  std::string backend;
  std::set<std::string> hosts;
  std::string file;                      ///< of the run that measured it; empty for a summary, and for several runs
  bool from_later_file = false;          ///< an earlier file has a test of its name
  std::vector<int> ranks;                ///< of the run that measured it
  std::vector<Performance> groups;       ///< each by itself, where several trained at once; the whole is their slowest
  std::vector<Repeat> repeats;           ///< those with at least one timed step
  std::vector<double> solo_throughputs;  ///< samples/s of one GPU alone: one median for each run
  std::optional<double> drift;           ///< the worst rise from a first tenth of the steps to a last
  std::optional<double> jitter;          ///< standard deviation / mean of the step time
  std::optional<double> inconsistency;   ///< imported: the worst |stated / (global batch / step time) - 1|
  std::optional<double> joules_per_sample;
  double flops_per_step = 0;              ///< on one GPU; 0 when unknown
  std::optional<double> exposed_seconds;  ///< see TestFigures; of merged runs, the worst
  std::optional<double> dropped_share;    ///< likewise

  std::vector<double> slowest_solo_throughputs;  ///< of its own slowest GPU: one for each run

  double global_batch() const { return static_cast<double>(world_size) * workload.batch_size_per_gpu; }
  /// The mean over repeats; nothing without one.
  std::optional<double> samples_per_second(Excused excused = Excused::nothing) const;
  /// Each repeat's, in samples/s.
  std::vector<double> throughputs(Excused excused) const;
  std::optional<double> step_seconds() const;
};

/// How many steps it takes to show drift and jitter. The policy's section `step_drift` explains each number.
struct TrendRules {
  double least_steps = 10;
  double least_steps_of_a_repeat = 50;
};

/// How many of a repeat's first steps have a time above 0 on every rank. Only these are ever used.
std::size_t timed_steps(const TrainingTest& test, std::size_t repeat);

Performance measure(const TrainingTest& test, const Results& results, const TrendRules& rules = {});

/// Where the stated throughput is further than `tolerance` from global batch / step time, the second is used.
Performance measure(const Summary& summary, double tolerance);

/// Adds another run's repeats to a test.
void merge(Performance& into, const Performance& other);

/// What keeps two workloads from being compared, such as "batch size"; empty when nothing does.
std::string workload_difference(const Workload& one, const Workload& other);

}  // namespace gpuaccept::analysis
