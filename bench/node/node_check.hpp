#pragma once

#include <filesystem>

#include "bench/health/reading.hpp"
#include "bench/node/forks.hpp"
#include "bench/session/spec.hpp"

// What `check-node` measures. Neither part throws for what goes wrong on the node: the results then have an event.
// Only forks call CUDA or NVML. Their parent must not, since a fork of a process that has started CUDA cannot use it.

namespace gpuaccept::node {

struct NodeSpec {
  Provenance provenance;
  std::filesystem::path root;  ///< under which proc, sys, dev and etc are read
  Clock::time_point start;     ///< of the run's clock
  Clock::time_point deadline;
  bool tiny = false;
  bool verbose = false;
  bool remembers = false;  ///< the survey also reads what a node's memory needs

  double seconds() const { return std::chrono::duration<double>(Clock::now() - start).count(); }
};

struct Survey {
  Results results;              ///< with a rank for each GPU that the driver lists
  std::vector<int> idle_ranks;  ///< those that may be loaded
  health::Reading reading;
};

/// The inventory, and half a second of each GPU's sensors and counters. It opens no CUDA context.
Survey survey_node(const NodeSpec& spec);

/// Whether a GPU that was idle in the first survey is in use in the second.
bool a_job_has_begun(const Survey& first, const Survey& second);

/// Probes, checked results and an all-reduce on the idle GPUs, with a process for each. The inventory is the survey's.
/// As soon as `must_give_way` says so, it frees the GPUs and returns nothing.
std::optional<Results> load_idle_gpus(const NodeSpec& spec, const Survey& survey, const acceptance::Criteria& criteria,
                                      const std::function<session::Assignment(runtime::Job&)>& assign_devices,
                                      const std::function<bool()>& must_give_way);

/// Adds a phase that lasts from the end of the last one until now.
void end_phase(const NodeSpec& spec, Results& results, const std::string& name);

/// Records that the check itself could not go on. That is no fault of the node's.
void give_up(Results& results, const std::string& reason);

}  // namespace gpuaccept::node
