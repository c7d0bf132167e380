#include "bench/commands/commands.hpp"
#include "bench/commands/jobs/fabric_flags.hpp"
#include "bench/commands/jobs/launch.hpp"
#include "bench/stages/stages.hpp"
#include "reporting/render/fabric_tables.hpp"

namespace gpuaccept::cli {
namespace {

std::vector<Flag> collectives_flags() {
  std::vector<Flag> flags = fabric_flags();
  flags.push_back(root_flag());
  for (const std::vector<Flag>& shared : {output_flags(), job_flags(), verdict_flags()}) {
    flags.insert(flags.end(), shared.begin(), shared.end());
  }
  std::erase_if(flags, [](const Flag& flag) { return flag.name == "no-graph" || flag.name == "gpu"; });
  return flags;
}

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
          .flags = collectives_flags(),
          .execute = execute_collectives,
          .parallel = true};
}

}  // namespace gpuaccept::cli
