#include "bench/commands/commands.hpp"
#include "bench/commands/jobs/job_flags.hpp"
#include "bench/commands/jobs/launch.hpp"
#include "bench/stages/stages.hpp"
#include "reporting/render/tables.hpp"

namespace gpuaccept::cli {
namespace {

std::string tables_of(const Results& results) {
  return results.fabric.empty() ? "" : render::fabric_tables(results.fabric.front(), results.ranks);
}

int execute_collectives(const Arguments& arguments) {
  session::Spec job = judged_job("collectives", arguments, tables_of);
  job.schedule = [=](const session::Allocation& allocation, const session::PlanText& /*plan*/) {
    fabric::FabricSpec spec = fabric_spec(arguments, allocation.capabilities.gpu);
    spec.root = root_folder(arguments);
    return session::Schedule{{stages::start_up(spec.root), stages::fabric_tests(allocation, spec)}};
  };
  return launch(job_spec(arguments), job);
}

}  // namespace

Command collectives_command() {
  return {.name = "collectives",
          .summary = "Time and check the collectives, test pairs of hosts, and name the slow links.",
          .example = "srun --mpi=pmix gpuaccept collectives -b 1M -e 8G --output fabric.h5",
          .flags = fabric_flags() + Flags{root_flag()} + output_flags() +
                   all_but(job_flags() + verdict_flags(), {"no-graph", "gpu"}),
          .execute = execute_collectives,
          .parallel = true};
}

}  // namespace gpuaccept::cli
