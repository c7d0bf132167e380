#include "bench/training/workload.hpp"

#include <algorithm>
#include <cstdlib>

#include <fmt/format.h>

#include "reporting/criteria/hardware.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::training {

using models::Precision;

bool Capabilities::offers(Precision precision) const {
  switch (precision) {
    case Precision::fp32:
      return true;
    case Precision::fp16:
      return gpu;
    case Precision::tf32:
    case Precision::bf16:
      return gpu && ampere_or_later;
  }
  __builtin_unreachable();
}

bool Capabilities::flash_attention(Precision precision) const {
  return !gpu || (ampere_or_later && models::storage_type(precision) != models::DType::f32);
}

Capabilities capabilities_of(const std::vector<Rank>& ranks) {
  constexpr int ampere = 8;
  Capabilities all{.gpu = std::ranges::all_of(ranks, &Rank::has_gpu), .ampere_or_later = true};
  for (const Rank& rank : ranks) {
    all.ampere_or_later = all.ampere_or_later && std::atoi(rank.compute_capability.c_str()) >= ampere;
    if (const auto batch = acceptance::recommended_batch(rank.gpu_name)) {
      all.recommended_batch = std::min(*batch, all.recommended_batch.value_or(*batch));
    }
  }
  return all;
}

ResolvedWorkload resolve(const WorkloadRequest& request, const Capabilities& capabilities) {
  const models::Model& model = request.model;
  const models::ModelShape& defaults = request.tiny.value_or(!capabilities.gpu) ? model.tiny : model.full;
  const models::Index default_batch =
      std::min<models::Index>(defaults.batch, capabilities.recommended_batch.value_or(defaults.batch));
  const models::ModelShape shape{defaults.tiny, request.batch.value_or(default_batch),
                                 request.classes.value_or(defaults.classes),
                                 request.seq_length.value_or(defaults.seq_length)};

  const Precision default_precision = capabilities.offers(model.default_precision) ? model.default_precision
                                      : capabilities.gpu                           ? Precision::fp16
                                                                                   : Precision::fp32;
  const Precision precision = capabilities.gpu ? request.precision.value_or(default_precision) : Precision::fp32;
  if (!capabilities.offers(precision)) {
    throw InputError(fmt::format("--precision {} needs Ampere or later GPUs; use fp16 or fp32", name_of(precision)));
  }

  const bool narrow_buckets = request.narrow_buckets && capabilities.gpu;

  return {.spec = {.model = model,
                   .shape = shape,
                   .precision = precision,
                   .fused_attention = capabilities.flash_attention(precision),
                   .reserve_workspace = capabilities.gpu,
                   .learning_rate = static_cast<float>(request.learning_rate),
                   .seed = request.seed,
                   .bucket_type = narrow_buckets ? models::DType::bf16 : models::DType::f32},
          .record = {.model = model.name,
                     .size = shape.tiny ? "tiny" : "full",
                     .precision = std::string(name_of(precision)),
                     .batch_size_per_gpu = static_cast<int>(shape.batch),
                     .seq_length = static_cast<int>(shape.seq_length),
                     .num_classes = static_cast<int>(shape.classes),
                     .default_batch_size = static_cast<int>(defaults.batch),
                     .default_shape = shape.classes == defaults.classes && shape.seq_length == defaults.seq_length,
                     .default_precision = precision == default_precision,
                     .learning_rate = request.learning_rate,
                     .seed = request.seed,
                     .fixed_batch = request.fixed_batch,
                     .gradient_buckets = narrow_buckets ? "bf16" : "fp32"}};
}

}  // namespace gpuaccept::training
