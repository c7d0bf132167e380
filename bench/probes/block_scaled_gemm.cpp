// Blackwell's MXFP8 and NVFP4. No model trains in them, so these time the burn's products.
#include <fmt/format.h>

#include "bench/burn/products.hpp"
#include "bench/probes/probe.hpp"

namespace gpuaccept::probes {
namespace {

void time_block_scaled_gemm(const Measurement& run, models::NumberFormat format) {
  constexpr models::ValueRange range = models::ValueRange::usual;
  std::unique_ptr<models::BurnKernels> kernels;
  std::optional<burn::Products> products;
  std::vector<std::uint64_t> digests;
  run.job.on_each_rank([&] {
    kernels = run.backend.instruments().make_burn_kernels();
    products.emplace(run.backend, *kernels, burn::Formats{format},
                     run.is_full_size() ? burn::full_side : burn::tiny_side);
    if (products->refusals().empty()) digests = {products->run_round(format, range, 0, [] { return false; }).digest};
  });
  const std::string refusal = digests.empty() ? products->refusals().at(format) : "";
  if (run.request.number == 0) record_omissions(run.job, run.results, run.kind.name, refusal);
  if (run.job.control().largest(refusal.empty() ? 0 : 1) > 0) return;

  const auto launch = [&] { products->launch_unchecked(format); };
  const Sampling trial{.warm_up = 1, .samples = 5, .launches = 2};
  const Sampling sampling = run.is_full_size() ? run.sustained_sampling(trial, launch) : trial;
  if (run.time({sampling, products->shape_in(format).flops(), launch}))
    digests.push_back(products->digest_of_unchecked(format, range));
  run.record_products(format, digests);
}

}  // namespace

std::vector<Probe> block_scaled_gemm_probes(const training::Capabilities& capabilities) {
  if (!capabilities.block_scales) return {};
  std::vector<Probe> probes;
  for (const models::NumberFormat format : {models::NumberFormat::mxfp8, models::NumberFormat::nvfp4})
    probes.push_back(
        {gemm_kind(name_of(format)), [=](const Measurement& run) { time_block_scaled_gemm(run, format); }});
  return probes;
}

}  // namespace gpuaccept::probes
