#include "bench/probes/gpu_probes.hpp"

#include "bench/session/session.hpp"
#include "bench/stages/stages.hpp"

namespace gpuaccept::stages {

Stage gpu_probes(const Workloads& workloads) {
  const auto run = [tiny = all_tiny(workloads)](Session& session) {
    const probes::ProbeSpec spec{training::capabilities_of(session.assignment().ranks), tiny,
                                 session.memory_budget().allowed_bytes};
    probes::probe_gpus(session.job(), session.device(), spec, session.recorder().criteria(), session.results());
  };
  return {.name = "per-GPU probes", .allowance_seconds = 30, .run = run};
}

}  // namespace gpuaccept::stages
