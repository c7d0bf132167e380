#include "reporting/results/probes.hpp"

#include <algorithm>
#include <stdexcept>

namespace gpuaccept {

const std::vector<ProbeKind>& released_probes() {
  using enum GpuPart;
  static const std::vector<ProbeKind> kinds{
      {"gemm_fp32", "fp32 GEMM", "flop", "TFLOP/s", 1e12, "gemm_fp32_tflops", compute},
      {"gemm_tf32", "tf32 GEMM", "flop", "TFLOP/s", 1e12, "gemm_tf32_tflops", compute},
      {"gemm_bf16", "bf16 GEMM", "flop", "TFLOP/s", 1e12, "gemm_bf16_tflops", compute},
      {"gemm_fp16", "fp16 GEMM", "flop", "TFLOP/s", 1e12, "gemm_fp16_tflops", compute},
      {"memory", "memory bandwidth", "byte", "GB/s", 1e9, "memory_gb_per_second", memory},
      {"host_to_device", "host-to-device copies", "byte", "GB/s", 1e9, "host_to_device_gb_per_second", host_link},
      {"device_to_host", "device-to-host copies", "byte", "GB/s", 1e9, "device_to_host_gb_per_second", host_link},
      {"peer_copy", "peer copies", "byte", "GB/s", 1e9, "peer_copy_gb_per_second", peer_link,
       Peers::same_model_with_nvlink},
      {"solo_step", "the solo step", "sample", "samples/s", 1, "", compute},
  };
  return kinds;
}

const ProbeKind* find_probe(std::string_view name) {
  const auto found = std::ranges::find(released_probes(), name, &ProbeKind::name);
  return found == released_probes().end() ? nullptr : &*found;
}

const ProbeKind& Probes::kind_of(std::string_view name) const {
  const auto described = std::ranges::find(kinds, name, &ProbeKind::name);
  const ProbeKind* kind = described == kinds.end() ? find_probe(name) : &*described;
  if (kind == nullptr) throw std::logic_error("the probe " + std::string(name) + " has no description");
  return *kind;
}

}  // namespace gpuaccept
