#include "bench/probes/copies.hpp"

namespace gpuaccept::probes {
namespace {

// The full size is far more than any L2 cache.
constexpr BySize<CopySizes> memory_sizes{.full = {1024 * mebibyte, {.warm_up = 5, .samples = 50, .launches = 4}},
                                         .tiny = {mebibyte / 16, {.warm_up = 1, .samples = 5}},
                                         .cpu = {mebibyte / 4, {.warm_up = 3, .samples = 15, .launches = 4}}};

void time_memory(const Measurement& run) {
  const auto [bytes, sampling] = run.choose(memory_sizes);
  const CopyBuffer source(run, bytes);
  // Each byte is read once and written once.
  run.time({sampling, 2 * bytes, copier(run.backend, run.backend.allocate(bytes), source.memory(), bytes)});
}

}  // namespace

std::vector<Probe> memory_probes(const training::Capabilities& /*capabilities*/) {
  return {{bandwidth("memory", "memory bandwidth", GpuPart::memory), time_memory}};
}

}  // namespace gpuaccept::probes
