#include <fmt/format.h>

#include "bench/cli/commands.hpp"
#include "bench/cli/dry_run.hpp"
#include "bench/cli/training_job.hpp"

namespace gpuaccept::cli {
namespace {

int run_on(runtime::Job& job, const RunSpec& spec, const Arguments& arguments) {
  RecordedJob recorded(job, arguments, "run");
  TrainingJob stages(job, spec, recorded);
  return recorded.execute([&] {
    if (!stages.assign().usable) return;
    const training::ResolvedWorkload workload = stages.resolve(spec.workload);
    stages.open({workload});
    stages.probe_gpus();
    const training::Teams everyone{fmt::format("{}-{}", workload.record.model, job.size()),
                                   {job.control().everyone().ranks}};
    stages.train(workload, {{everyone, spec.timing}});
    stages.finish();
  });
}

int execute_run(const Arguments& arguments) {
  const RunSpec spec = run_spec(arguments);
  if (arguments.has("dry-run")) {
    if (runtime::launcher_rank(runtime::current_environment()) == 0) print_plan(spec, arguments);
    return exit_ok;
  }
  return as_job(spec.job, [&](runtime::Job& job) { return run_on(job, spec, arguments); });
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
