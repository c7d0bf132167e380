#include "reporting/store/groups.hpp"

namespace gpuaccept::store {

void write_energy(const h5::Writer& root, const Results& results) {
  if (!results.energy) return;
  h5::Writer group = write_table(root.group("energy"), "run", results.energy->runs);
  write_record(group, *results.energy);
  group.axis("rank", results.ranks.size());
  std::vector<const GpuAtRest*> at_rest;
  for (const EnergyRun& run : results.energy->runs) {
    for (const GpuAtRest& gpu : run.gpus) at_rest.push_back(&gpu);
  }
  write_rows(group, {"run", "rank"}, at_rest);
}

void read_energy(const Group& root, Results& results) {
  if (!root.has("energy") && results.provenance.command != "energy") return;
  // Its results are not held to the rules of an acceptance, so another command's must not be taken for them.
  if (results.provenance.command != "energy") root.refuse("energy", "belongs only in the results of 'energy'");
  Group group = root.open("energy");
  EnergyProfile& profile = results.energy.emplace(read_record<EnergyProfile>(group));
  profile.runs = read_table<EnergyRun>(group, {"run"});
  const auto at_rest = read_table<GpuAtRest>(group.axis("rank", results.ranks.size()), {"run", "rank"});
  auto next_gpus = at_rest.begin();
  double latest = 0;
  for (EnergyRun& run : profile.runs) {
    const std::array moments{latest, run.start_seconds, run.work_start_seconds, run.work_end_seconds, run.end_seconds};
    if (!std::ranges::is_sorted(moments))
      group.refuse("start_seconds", "and the times that follow it are out of order");
    latest = run.end_seconds;
    run.gpus.assign(next_gpus, next_gpus + std::ssize(results.ranks));
    next_gpus += std::ssize(results.ranks);
  }
}

}  // namespace gpuaccept::store
