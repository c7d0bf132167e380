#include "bench/probes/probe.hpp"

namespace gpuaccept::probes {

/// Each is defined in a file of its own, and gives those of its probes that the ranks can take.
using ProbeFamily = std::vector<Probe>(const training::Capabilities&);
ProbeFamily gemm_probes, block_scaled_gemm_probes, memory_probes, host_copy_probes, peer_copy_probes;

std::vector<Probe> all_probes(const training::Capabilities& capabilities) {
  std::vector<Probe> probes;
  for (ProbeFamily* family :
       {gemm_probes, block_scaled_gemm_probes, memory_probes, host_copy_probes, peer_copy_probes}) {
    for (Probe& each : family(capabilities)) probes.push_back(std::move(each));
  }
  return probes;
}

}  // namespace gpuaccept::probes
