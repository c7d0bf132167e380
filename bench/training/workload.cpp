#include "bench/training/workload.hpp"

#include <algorithm>
#include <cstdlib>

#include <fmt/format.h>

#include "reporting/criteria/hardware.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::training {
namespace {

using models::Index;

/// The arena, and a tenth more, up to 512 MiB, for what the libraries take as they start: code, graphs and buffers.
Index needed_bytes(models::ProgramSpec spec, Index batch) {
  spec.shape.batch = batch;
  const Index arena = models::build_program(spec).arena_bytes;
  return arena + std::min(arena / 10, Index{512} << 20);
}

}  // namespace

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

std::string memory_text(Index bytes) {
  const double mib = static_cast<double>(bytes) / (1 << 20);
  if (mib >= 1024) return fmt::format("{:.1f} GiB", mib / 1024);
  return mib >= 1 ? fmt::format("{:.1f} MiB", mib) : fmt::format("{:.1f} KiB", mib * 1024);
}

void require_fit(const models::ProgramSpec& spec, const MemoryBudget& budget) {
  const Index needed = needed_bytes(spec, spec.shape.batch);
  if (needed <= budget.allowed_bytes) return;
  Index fits = 0;
  for (Index too_large = spec.shape.batch; too_large - fits > 1;) {
    const Index middle = (fits + too_large) / 2;
    (needed_bytes(spec, middle) <= budget.allowed_bytes ? fits : too_large) = middle;
  }
  const std::string limit =
      budget.allowed_bytes < budget.free_bytes
          ? fmt::format(", of which --memory-fraction allows {}", memory_text(budget.allowed_bytes))
          : "";
  const std::string remedy =
      fits > 0 ? fmt::format("--batch-size {} would fit", fits)
               : fmt::format("No batch would fit: a batch of 1 needs {}", memory_text(needed_bytes(spec, 1)));
  throw InputError(fmt::format("{} at batch {} needs {} of memory, but {} has {} free{}. {}.", spec.model.name,
                               spec.shape.batch, memory_text(needed), budget.device, memory_text(budget.free_bytes),
                               limit, remedy));
}

}  // namespace gpuaccept::training
