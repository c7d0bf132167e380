#include "bench/health/slurm_jobs.hpp"

#include <algorithm>
#include <cctype>

namespace gpuaccept::health {

bool slurm_runs_a_job(const HostFiles& files) {
  // A step's daemon calls itself "slurmstepd: [4711.batch]". The one that only keeps a cgroup alive has no such title.
  constexpr std::string_view title = "slurmstepd: [";
  const std::string own_node = files.link_target("proc/self/ns/uts");
  return std::ranges::any_of(files.entries("proc"), [&](const std::string& name) {
    const std::string process = "proc/" + name;
    // Unlike the name, the command line can block on a process that is stuck.
    if (std::isdigit(static_cast<unsigned char>(name.front())) == 0 || files.line(process + "/comm") != "slurmstepd")
      return false;
    // Containers on one machine may be nodes of their own. Only root can tell.
    const std::string node = files.link_target(process + "/ns/uts");
    return (node.empty() || node == own_node) && files.bytes(process + "/cmdline", title.size()).starts_with(title);
  });
}

}  // namespace gpuaccept::health
