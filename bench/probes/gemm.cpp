#include <algorithm>

#include <fmt/format.h>

#include "bench/probes/probe.hpp"

namespace gpuaccept::probes {
namespace {

struct GemmSizes {
  models::Index side;  ///< half of it in fp32, which has no tensor cores
  models::Index workspace_bytes;
  Sampling sampling;  ///< at full size, only of the trial that tells how long a product takes
};

constexpr BySize<GemmSizes> gemm_sizes{.full = {8192, 32 * mebibyte, {.warm_up = 5, .samples = 5}},
                                       .tiny = {32, mebibyte, {.warm_up = 1, .samples = 5, .launches = 16}},
                                       .cpu = {256, 256, {.warm_up = 3, .samples = 15}}};

models::NumberFormat format_of(models::Precision precision) {
  const auto* name = std::ranges::find(models::number_format_names, name_of(precision));
  return static_cast<models::NumberFormat>(name - models::number_format_names.begin());
}

/// Keeps every GPU busy with such samples for as long as the spec says.
void heat_up(const Measurement& run, const std::function<void()>& launch_sample) {
  constexpr Sampling between_looks_at_the_clock{.samples = 20};
  const double end_seconds = run.job.seconds() + run.spec.gemm_seconds;
  run.job.before_unwinding([&] {
    while (run.job.seconds() < end_seconds)
      time_samples(run.job, run.device, between_looks_at_the_clock, launch_sample);
  });
}

void time_gemm(const Measurement& run, models::Precision precision) {
  const GemmSizes& sizes = run.choose(gemm_sizes);
  const models::Index side = precision == models::Precision::fp32 ? sizes.side / 2 : sizes.side;
  const SquareProduct product(run.job, run.device, precision, side, sizes.workspace_bytes);
  const auto launch = [&] { product.launch(); };
  launch();
  const std::uint64_t first_checksum = product.checksum();
  const Sampling sampling = run.is_full_size() ? run.sustained_sampling(sizes.sampling, launch) : sizes.sampling;
  if (precision == run.spec.capabilities.usual_16_bits() && run.request.number == 0)
    heat_up(run, repeated(sampling, launch));
  run.time({sampling, product.flops(), launch});
  run.record_products(format_of(precision), {first_checksum, product.checksum()});
}

}  // namespace

ProbeKind gemm_kind(std::string_view format) {
  return {.name = fmt::format("gemm_{}", format),
          .title = fmt::format("{} GEMM", format),
          .work_units = "flop",
          .rate_units = "TFLOP/s",
          .work_per_rate_unit = 1e12,
          .rate_key = fmt::format("gemm_{}_tflops", format),
          .part = GpuPart::compute};
}

std::vector<Probe> gemm_probes(const training::Capabilities& capabilities) {
  std::vector<Probe> probes;
  for (const models::Precision precision : models::all_precisions) {
    if (!capabilities.offers(precision)) continue;
    probes.push_back(
        {gemm_kind(name_of(precision)), [precision](const Measurement& run) { time_gemm(run, precision); }});
  }
  return probes;
}

}  // namespace gpuaccept::probes
