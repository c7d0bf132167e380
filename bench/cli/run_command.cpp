#include <algorithm>

#include <fmt/format.h>

#include "bench/cli/commands.hpp"
#include "bench/cli/devices.hpp"
#include "bench/cli/dry_run.hpp"
#include "bench/cli/recorded_job.hpp"
#include "bench/probes/fingerprint.hpp"
#include "bench/probes/gpu_probes.hpp"
#include "bench/selftest/selftest.hpp"
#include "bench/training/memory_fit.hpp"
#include "collectives/packing.hpp"

namespace gpuaccept::cli {
namespace {

/// One rank's part in `run`. It owns the device, so that a failure can end the job without freeing it.
class TrainingRun {
 public:
  TrainingRun(runtime::Job& job, const RunSpec& spec, const Arguments& arguments)
      : job_(job), spec_(spec), recorded_(job, arguments, "run"), results_(recorded_.results()) {}

  int execute() {
    return recorded_.execute(spec_.job.timeout_seconds, [this] { measure(); });
  }

 private:
  void measure() {
    device_.faults = runtime::Faults(job_, spec_.drills, results_);
    Assignment assignment = assign_devices(job_, spec_.job);
    results_.with([&](Results& results) { results.ranks = assignment.ranks; });
    if (!assignment.usable) return;

    const training::Capabilities capabilities = training::capabilities_of(assignment.ranks);
    training::ResolvedWorkload workload;
    job_.together([&] { workload = training::resolve(spec_.workload, capabilities); });
    if (job_.leads() && spec_.workload.precision.value_or(workload.spec.precision) != workload.spec.precision) {
      job_.warn("the CPU computes in fp32, whatever --precision says");
    }

    if (workload.spec.shape.tiny) assignment.cpu_threads = 1;  // its ops are too small to share out

    const Rank& own = assignment.ranks[job_.rank()];
    recorded_.start_monitor(own);
    open_backend(job_, spec_.job, assignment, device_);
    // Early as well as exactly, so that an absurd batch is refused at once and no library is asked to plan it.
    job_.together([&, budget = memory_budget(own)] { training::require_fit(workload.spec, budget); });
    if (device_.make_reference) {
      job_.together([&] { selftest::require_working_build(job_, device_, capabilities, workload.spec); });
    }
    open_communicator(job_, assignment, device_);
    const selftest::Item sum = selftest::check_all_reduce(job_, device_);
    if (sum.outcome != selftest::Item::Outcome::passed) throw collectives::CommunicationError(sum.describe());

    probe_and_train(workload, capabilities, kind_of(assignment), own);

    recorded_.finish_monitor();
    device_.communicator.reset();  // here, under the watchdog, since closing NCCL waits for the other ranks
    results_.with([](Results& results) { results.complete = true; });
  }

  /// The probes, the fingerprint and the training each have the memory to themselves.
  void probe_and_train(const training::ResolvedWorkload& workload, const training::Capabilities& capabilities,
                       const std::string& kind, const Rank& own) {
    const acceptance::Criteria criteria = recorded_.criteria();
    const models::Index allowed_bytes = memory_budget(own).allowed_bytes;
    probes::probe_gpus(job_, device_, {capabilities, workload.spec.shape.tiny, allowed_bytes, kind}, criteria,
                       results_);
    fingerprinter_.emplace(job_, device_, workload, kind, allowed_bytes);
    fingerprinter_->take(results_);

    trainer_.emplace(job_, device_);
    trainer_->set_up(workload, kind, memory_budget(own));
    trainer_->measure(spec_.timing, results_);
    probes::retest_solo_steps(job_, *trainer_, criteria, results_);
    trainer_.reset();

    fingerprinter_->take(results_);
    fingerprinter_.reset();
  }

  /// That of the rank with the least, so that the batch which an error suggests fits them all.
  training::MemoryBudget memory_budget(const Rank& own) {
    const models::Index free = device_.backend->free_bytes() / (own.has_gpu() ? 1 : job_.local_size());
    const auto whole = static_cast<double>(own.has_gpu() ? own.memory_bytes : free);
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

  runtime::Job& job_;
  const RunSpec& spec_;
  RecordedJob recorded_;
  runtime::SharedResults& results_;
  runtime::Device device_;
  std::optional<probes::Fingerprinter> fingerprinter_;
  std::optional<training::Trainer> trainer_;
};

int execute_run(const Arguments& arguments) {
  const RunSpec spec = run_spec(arguments);
  if (arguments.has("dry-run")) {
    if (runtime::launcher_rank(runtime::current_environment()) == 0) print_plan(spec, arguments);
    return exit_ok;
  }
  return as_job([&](runtime::Job& job) { return TrainingRun(job, spec, arguments).execute(); });
}

}  // namespace

Command run_command() {
  return {.name = "run",
          .summary = "Train one model on every rank, store the timings, and give a verdict.",
          .example = "mpirun -np 8 gpuaccept run --model transformer --output node07.h5",
          .flags = run_flags(),
          .execute = execute_run,
          .parallel = true};
}

}  // namespace gpuaccept::cli
