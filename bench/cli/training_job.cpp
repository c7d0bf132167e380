#include "bench/cli/training_job.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "bench/probes/gpu_probes.hpp"
#include "bench/runtime/progress.hpp"
#include "bench/selftest/selftest.hpp"
#include "bench/training/memory_fit.hpp"
#include "collectives/packing.hpp"

namespace gpuaccept::cli {

const Assignment& TrainingJob::assign() {
  device_.faults = runtime::Faults(job_, spec_.drills, results_);
  assignment_ = assign_devices(job_, spec_.job);
  results_.with([&](Results& results) { results.ranks = assignment_.ranks; });
  capabilities_ = training::capabilities_of(assignment_.ranks);
  return assignment_;
}

training::ResolvedWorkload TrainingJob::resolve(const training::WorkloadRequest& request) {
  training::ResolvedWorkload workload;
  job_.together([&] { workload = training::resolve(request, capabilities_); });
  if (job_.leads() && request.precision.value_or(workload.spec.precision) != workload.spec.precision) {
    job_.warn("the CPU computes in fp32, whatever --precision says");
  }
  if (job_.leads() && request.narrow_buckets && !capabilities_.gpu) {
    job_.warn("the CPU all-reduces fp32, whatever --gradient-buckets says");
  }
  return workload;
}

void TrainingJob::open(const std::vector<training::ResolvedWorkload>& workloads, const std::filesystem::path& root) {
  all_tiny_ = std::ranges::all_of(workloads, [](const auto& workload) { return workload.spec.shape.tiny; });
  if (all_tiny_) assignment_.cpu_threads = 1;  // their ops are too small to share out

  recorded_.start_monitor(assignment_.ranks[job_.rank()], root);
  open_backend(job_, spec_.job, assignment_, device_);
  // Early as well as exactly, so that an absurd batch is refused at once and no library is asked to plan it.
  job_.together([&, budget = memory_budget()] {
    for (const training::ResolvedWorkload& workload : workloads) training::require_fit(workload.spec, budget);
  });
  for (const training::ResolvedWorkload& workload : workloads) {
    if (!device_.make_reference) break;
    job_.together([&] { selftest::require_working_build(job_, device_, capabilities_, workload.spec); });
  }
  open_communicator(job_, assignment_, device_);
  const selftest::Item sum = selftest::check_all_reduce(job_, device_);
  if (sum.outcome != selftest::Item::Outcome::passed) throw collectives::CommunicationError(sum.describe());
}

void TrainingJob::probe_gpus() {
  const probes::ProbeSpec spec{capabilities_, all_tiny_, memory_budget().allowed_bytes, kind_of(assignment_)};
  probes::probe_gpus(job_, device_, spec, recorded_.criteria(), results_);
}

void TrainingJob::test_fabric(const fabric::FabricSpec& spec) {
  fabric::measure_fabric(job_, device_, assignment_.ranks, spec, recorded_.criteria().policy, results_);
}

// The fingerprint and the training each have the memory to themselves.
void TrainingJob::train(const training::ResolvedWorkload& workload, const std::vector<Rung>& rungs) {
  const std::string kind = kind_of(assignment_);
  if (rungs.front().own_chapter) recorded_.begin_stage();
  fingerprinter_.emplace(job_, device_, workload, kind, memory_budget().allowed_bytes);
  fingerprinter_->take(results_);

  trainer_.emplace(job_, device_, recorded_.live_steps());
  trainer_->set_up(workload, kind, memory_budget());
  for (const Rung& rung : rungs) climb(rung);
  trainer_.reset();

  fingerprinter_->take(results_);
  fingerprinter_.reset();
}

void TrainingJob::climb(const Rung& rung) {
  const std::vector<int> own = rung.teams.group_of(job_.rank());
  if (std::ssize(own) < job_.size()) {
    const runtime::Progress progress(job_, rung.teams.test_name + ": connecting the groups");
    set_aside_ = std::exchange(device_.communicator, device_.connect({own}));
  }
  if (rung.own_chapter) recorded_.begin_stage();
  trainer_->measure(rung.teams, rung.timing, results_);
  probes::recheck_solo_steps(job_, *trainer_, recorded_.criteria(), results_);
  if (set_aside_) device_.communicator = std::move(set_aside_);
}

void TrainingJob::finish() {
  recorded_.finish_monitor();
  device_.communicator.reset();  // here, under the watchdog, since closing NCCL waits for the other ranks
  results_.with([](Results& results) { results.complete = true; });
}

/// That of the rank with the least, so that the batch which an error suggests fits them all.
training::MemoryBudget TrainingJob::memory_budget() {
  const Rank& own = assignment_.ranks[job_.rank()];
  const models::Index free = device_.own_free_bytes(job_);
  const auto whole = static_cast<double>(own.has_gpu() ? own.memory_bytes / device_.memory_sharers : free);
  const auto allowed = std::min(free, static_cast<models::Index>(spec_.memory_fraction.value_or(1) * whole));
  const std::string name = own.has_gpu() ? fmt::format("{} on {}", own.device, own.host) : "each rank on " + own.host;
  std::optional<training::MemoryBudget> least;
  for (const std::string& bytes :
       job_.control().all_gather(collectives::pack({name, std::to_string(free), std::to_string(allowed)}))) {
    const std::vector<std::string> field = collectives::unpack(bytes);
    const training::MemoryBudget budget{field.at(0), std::stoll(field.at(1)), std::stoll(field.at(2))};
    if (!least || budget.allowed_bytes < least->allowed_bytes) least = budget;
  }
  return least.value();
}

}  // namespace gpuaccept::cli
