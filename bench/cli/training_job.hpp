#pragma once

#include "bench/cli/devices.hpp"
#include "bench/cli/recorded_job.hpp"
#include "bench/cli/run_spec.hpp"
#include "bench/fabric/fabric.hpp"
#include "bench/probes/fingerprint.hpp"

namespace gpuaccept::cli {

/// One test of a workload.
struct Rung {
  training::Teams teams;
  training::Timing timing;
  bool own_chapter = false;  ///< in the telemetry, so that a long test cannot blur a short one
};

/// The stages that `run` and `accept` are made of, in their order. Every rank makes each call together, inside
/// RecordedJob::execute. Keep it outside that call: it owns the device, which a failure must not wait to free.
class TrainingJob {
 public:
  TrainingJob(runtime::Job& job, const RunSpec& spec, RecordedJob& recorded)
      : job_(job), spec_(spec), recorded_(recorded), results_(recorded.results()) {}

  /// Gives each rank its device. Nothing can be measured unless the assignment is usable.
  const Assignment& assign();
  training::ResolvedWorkload resolve(const training::WorkloadRequest& request);
  /// Starts the telemetry, proves the build on the ops of these workloads, and connects the ranks.
  void open(const std::vector<training::ResolvedWorkload>& workloads, const std::filesystem::path& root = "/");
  void probe_gpus();
  void test_fabric(const fabric::FabricSpec& spec);
  /// The model is planned and tuned once for all the rungs, with a fingerprint before and after.
  void train(const training::ResolvedWorkload& workload, const std::vector<Rung>& rungs);
  /// Marks the results complete.
  void finish();

 private:
  void climb(const Rung& rung);
  training::MemoryBudget memory_budget();

  runtime::Job& job_;
  const RunSpec& spec_;
  RecordedJob& recorded_;
  runtime::SharedResults& results_;
  Assignment assignment_;
  training::Capabilities capabilities_;
  bool all_tiny_ = false;
  runtime::Device device_;
  std::unique_ptr<collectives::Communicator> set_aside_;  ///< the whole job's, while the device has a group's
  std::optional<probes::Fingerprinter> fingerprinter_;
  std::optional<training::Trainer> trainer_;
};

}  // namespace gpuaccept::cli
