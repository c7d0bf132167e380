#include <fmt/format.h>

#include "bench/probes/probe.hpp"

namespace gpuaccept::probes {
namespace {

struct GemmSizes {
  models::Index side;  ///< half of it in fp32, which has no tensor cores
  models::Index workspace_bytes;
  Sampling sampling;
};

// The long warm-up lets the clock settle under the power limit.
constexpr BySize<GemmSizes> gemm_sizes{.full = {8192, 32 * mebibyte, {.warm_up = 50, .samples = 50, .launches = 3}},
                                       .tiny = {32, mebibyte, {.warm_up = 1, .samples = 5, .launches = 16}},
                                       .cpu = {256, 256, {.warm_up = 3, .samples = 15}}};

void time_gemm(const Measurement& run, models::Precision precision) {
  const GemmSizes& sizes = run.choose(gemm_sizes);
  const models::Index side = precision == models::Precision::fp32 ? sizes.side / 2 : sizes.side;
  const SquareProduct product(run.job, run.device, precision, side, sizes.workspace_bytes);
  run.time({sizes.sampling, product.flops(), [&] { product.launch(); }});
}

}  // namespace

std::vector<Probe> gemm_probes(const training::Capabilities& capabilities) {
  std::vector<Probe> probes;
  for (const models::Precision precision : models::all_precisions) {
    if (!capabilities.offers(precision)) continue;
    const ProbeKind kind{.name = fmt::format("gemm_{}", name_of(precision)),
                         .title = fmt::format("{} GEMM", name_of(precision)),
                         .work_units = "flop",
                         .rate_units = "TFLOP/s",
                         .work_per_rate_unit = 1e12,
                         .rate_key = fmt::format("gemm_{}_tflops", name_of(precision)),
                         .part = GpuPart::compute};
    probes.push_back({kind, [precision](const Measurement& run) { time_gemm(run, precision); }});
  }
  return probes;
}

}  // namespace gpuaccept::probes
