#include <fmt/format.h>

#include "bench/commands/commands.hpp"
#include "bench/commands/jobs/launch.hpp"
#include "bench/stages/stages.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::cli {
namespace {

session::Schedule schedule_run(const RunSpec& spec, double gemm_seconds, bool alone,
                               const session::Allocation& allocation) {
  const std::size_t group_size = alone ? 1 : allocation.hosts.size();
  const training::ResolvedWorkload workload =
      training::resolve(spec.workload, allocation.capabilities).in_group(group_size);
  if (!alone) workload.require_groups_in(group_size);
  training::Teams teams{fmt::format("{}-{}", workload.record.model, group_size)};
  for (int rank = 0; rank < std::ssize(allocation.hosts); ++rank) {
    if (rank % group_size == 0) teams.groups.emplace_back();
    teams.groups.back().push_back(rank);
  }
  session::Schedule schedule{{stages::brief_self_test("/", {workload}), stages::gpu_probes({workload}, gemm_seconds),
                              stages::training_tests(allocation, workload, {{teams, spec.timing}})}};
  if (spec.workload.precision.value_or(workload.spec.precision) != workload.spec.precision) {
    schedule.warnings.emplace_back("the CPU computes in fp32, whatever --precision says");
  }
  if (spec.workload.accumulate != workload.record.accumulate) {
    schedule.warnings.emplace_back("a checked step has one batch, whatever --accumulate says");
  }
  if (spec.workload.narrow_buckets && !allocation.capabilities.gpu) {
    schedule.warnings.emplace_back("the CPU all-reduces fp32, whatever --gradient-buckets says");
  }
  return schedule;
}

int execute_run(const Arguments& arguments) {
  const RunSpec spec = run_spec(arguments);
  if (arguments.has("dry-run")) {
    if (runtime::launcher_rank(runtime::current_environment()) == 0) print_plan(spec, arguments);
    return exit_ok;
  }
  if (arguments.has("world-size"))
    throw InputError("--world-size is for --dry-run; a real run takes its size from the launcher");
  session::Spec job = judged_job("run", arguments);
  job.drills = spec.drills;
  job.memory_fraction = spec.memory_fraction;
  job.schedule = [=](const session::Allocation& allocation, const session::PlanText& /*plan*/) {
    return schedule_run(spec, gemm_seconds(arguments), arguments.has("alone"), allocation);
  };
  return launch(spec.job, job);
}

}  // namespace

Command run_command() {
  return {.name = "run",
          .summary = "Train one model on every rank, store the timings, and give a verdict.",
          .example = "mpirun -np 8 gpuaccept run --model transformer --output node07.h5",
          .flags = run_flags() +
                   Flags{{"alone", "", "train on each GPU by itself, which names one that hangs"},
                         {"replay", "N", "check batch N of --seed in every step, to repeat one that went wrong"},
                         {"world-size", "N", "for --dry-run: the GPUs that train together (8)"}},
          .execute = execute_run,
          .parallel = true};
}

}  // namespace gpuaccept::cli
