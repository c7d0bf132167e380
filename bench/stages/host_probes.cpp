#include "bench/probes/host_probes.hpp"

#include "bench/session/session.hpp"
#include "bench/stages/stages.hpp"

namespace gpuaccept::stages {

Stage host_probes(const std::filesystem::path& root, bool tiny) {
  const auto run = [=](Session& session) {
    const bool has_gpu = session.own().has_gpu();
    const bool shows_speed = has_gpu && !tiny && !session.own().shares_gpu;
    probes::probe_host(session.job(), session.device(), HostFiles(root), has_gpu, !shows_speed, session.results());
  };
  return {.name = "the host's probes", .allowance_seconds = 3, .run = run};
}

}  // namespace gpuaccept::stages
