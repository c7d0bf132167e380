#include "bench/cli/commands.hpp"
#include "bench/cli/devices.hpp"
#include "bench/cli/fabric_flags.hpp"
#include "bench/cli/recorded_job.hpp"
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
  const JobSpec launch = job_spec(arguments);
  return as_job(launch, [&](runtime::Job& job) {
    RecordedJob recorded(job, arguments, "collectives", tables_of);
    runtime::Device device;  // out here, so that a failure can end the job without freeing it
    return recorded.execute([&] {
      const Assignment assignment = assign_devices(job, launch);
      recorded.results().with([&](Results& results) { results.ranks = assignment.ranks; });
      if (!assignment.usable) return;
      fabric::FabricSpec spec;
      job.together([&] {
        spec = fabric_spec(arguments, assignment.gpu.has_value());
        spec.root = root_folder(arguments);
      });

      recorded.start_monitor(assignment.ranks[job.rank()], spec.root);
      open_backend(job, launch, assignment, device);
      open_communicator(job, assignment, device);
      fabric::measure_fabric(job, device, assignment.ranks, spec, recorded.criteria().policy, recorded.results());
      recorded.finish_monitor();
      device.communicator.reset();  // here, under the watchdog, since closing NCCL waits for the other ranks
      recorded.results().with([](Results& results) { results.complete = true; });
    });
  });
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
