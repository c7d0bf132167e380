#include "bench/training/workload.hpp"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>

#include <fmt/format.h>

#include "reporting/criteria/hardware.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::training {
namespace {

using models::Index;

/// The largest value of one of the shape's sizes with which the step fits; 0 if there is none.
Index largest_that_fits(models::ProgramSpec spec, const std::function<Index&(models::ModelShape&)>& size_in,
                        Index allowed_bytes) {
  Index fits = 0;
  for (Index too_large = size_in(spec.shape); too_large - fits > 1;) {
    const Index middle = size_in(spec.shape) = (fits + too_large) / 2;
    // FP8 takes only whole tiles of tokens.
    const bool legal =
        spec.precision != models::Precision::fp8 || spec.shape.batch * spec.shape.seq_length % models::fp8_tile == 0;
    (legal && needed_bytes(spec) <= allowed_bytes ? fits : too_large) = middle;
  }
  return fits;
}

/// `asked` is 0 for as many as can be.
models::Division division_among(std::size_t ranks, std::size_t position, Index asked) {
  const auto parts = static_cast<int>(std::gcd(static_cast<Index>(ranks), asked));
  if (parts == 1) return {};
  return {parts, static_cast<int>(position) % parts, static_cast<int>(ranks) / parts};
}

/// The smallest group of `asked` ranks or more that divides them; or all of them, if they are fewer.
Index shard_group_among(std::size_t ranks, Index asked) {
  const auto all = static_cast<Index>(ranks);
  return asked == 0 || asked >= all ? all : all / models::largest_divisor_of(all, all / asked);
}

/// The fewest ranks, of twice as many shards or more, among which the step fits; 0 if there are none.
int ranks_that_fit(models::ProgramSpec spec, Index allowed_bytes) {
  constexpr int most_ranks = 1024;
  if (!spec.model.sharded_by_default) return 0;
  for (int ranks = 2 * spec.shards.parts; ranks <= most_ranks; ranks *= 2) {
    spec.shards = {ranks};
    if (spec.shape.experts() > 0) spec.experts = division_among(ranks, 0, spec.shape.experts());
    if (needed_bytes(spec) <= allowed_bytes) return ranks;
  }
  return 0;
}

std::string what_would_fit(models::ProgramSpec spec, Index allowed_bytes) {
  std::vector<std::string> remedies;
  models::ProgramSpec recomputed = spec;
  recomputed.recompute = true;
  if (spec.model.has_sizes() && !spec.recompute && needed_bytes(recomputed) <= allowed_bytes)
    remedies.emplace_back("--recompute");
  const auto suggest = [&](const char* flag, const auto& size_in) {
    if (const Index fits = largest_that_fits(spec, size_in, allowed_bytes))
      remedies.push_back(fmt::format("{} {}", flag, fits));
  };
  suggest("--batch-size", [](models::ModelShape& shape) -> Index& { return shape.batch; });
  if (spec.model.has_sizes())
    suggest("--layers", [](models::ModelShape& shape) -> Index& { return shape.sizes.at("layers"); });
  if (const int ranks = ranks_that_fit(spec, allowed_bytes)) {
    const bool has_smaller_groups = !spec.smaller_groups().empty();
    remedies.push_back(fmt::format("--shard full on {} ranks{}", ranks, has_smaller_groups ? " in one group" : ""));
  }
  if (!remedies.empty()) return joined(remedies, ", or ") + " would fit";
  if (spec.shape.layers() > 0) return "No number of layers would fit: lower --seq-length and --num-classes too";
  spec.shape.batch = spec.precision == models::Precision::fp8 ? spec.shape.batch : 1;
  return fmt::format("No batch would fit: a batch of {} needs {}", spec.shape.batch, memory_text(needed_bytes(spec)));
}

/// The model's own shape, unless that is to be checked and has no deterministic attention that fits. On an H100 that
/// needs workspace for the whole matrix of scores, and the unfused form keeps the matrix of every layer. The same
/// tokens are then cut into shorter samples.
models::ModelShape default_shape_of(const WorkloadRequest& request, const Capabilities& capabilities, bool has_flash) {
  models::ModelShape shape = request.tiny.value_or(!capabilities.gpu) ? request.model.tiny : request.model.full;
  const Index longest = has_flash ? 2048 : 512;
  if (!request.checked || request.seq_length || shape.seq_length <= longest) return shape;
  shape.batch *= shape.seq_length / longest;
  shape.seq_length = longest;
  return shape;
}

models::Sizes sizes_of(const WorkloadRequest& request, const models::Sizes& defaults) {
  models::Sizes sizes = request.sizes;
  sizes.insert(defaults.begin(), defaults.end());
  if (const std::string problem = models::problem_with(sizes); !problem.empty())
    throw InputError(fmt::format("--shape does not suit {}: {}", request.model.name, problem));
  if (request.expert_group > 0 && sizes.at("experts") % request.expert_group != 0) {
    throw InputError(fmt::format("--expert-group {} does not divide the {} experts; try --expert-group {}",
                                 request.expert_group, sizes.at("experts"),
                                 models::largest_divisor_of(sizes.at("experts"), request.expert_group)));
  }
  return sizes;
}

/// The results have the layers apart.
std::string changes_in(models::Sizes sizes, const models::Sizes& defaults) {
  std::erase_if(sizes,
                [&](const auto& size) { return size.first == "layers" || size.second == defaults.at(size.first); });
  return shape_text(sizes);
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
    case Precision::fp8:
      return gpu && fp8;
  }
  __builtin_unreachable();
}

bool Capabilities::flash_attention(Precision precision) const {
  return !gpu || (ampere_or_later && models::storage_type(precision) != models::DType::f32);
}

Capabilities capabilities_of(const std::vector<Rank>& ranks) {
  constexpr int ampere = 8;
  constexpr int hopper = 9;
  constexpr int blackwell = 10;
  constexpr int blackwell_for_desktops = 12;
  constexpr double first_with_fp8 = 8.9;
  Capabilities all{.gpu = std::ranges::all_of(ranks, &Rank::has_gpu),
                   .ampere_or_later = true,
                   .fp8 = true,
                   .block_scales = true,
                   .deterministic_flash = true};
  for (const Rank& rank : ranks) {
    const int major = std::atoi(rank.compute_capability.c_str());
    all.ampere_or_later = all.ampere_or_later && major >= ampere;
    all.deterministic_flash = all.deterministic_flash && major >= hopper && major < blackwell_for_desktops;
    all.fp8 = all.fp8 && std::atof(rank.compute_capability.c_str()) >= first_with_fp8;
    all.block_scales = all.block_scales && major >= blackwell;
    if (const auto batch = acceptance::recommended_batch(rank.gpu_name)) {
      all.recommended_batch = std::min(*batch, all.recommended_batch.value_or(*batch));
    }
  }
  return all;
}

std::string shape_text(const models::Sizes& sizes) {
  return joined(transformed(sizes, [](const auto& size) { return fmt::format("{}={}", size.first, size.second); }),
                ",");
}

ResolvedWorkload resolve(const WorkloadRequest& request, const Capabilities& capabilities) {
  const models::Model& model = request.model;
  const Precision default_precision = capabilities.offers(model.default_precision) ? model.default_precision
                                      : capabilities.gpu                           ? Precision::fp16
                                                                                   : Precision::fp32;
  const Precision precision = capabilities.gpu ? request.precision.value_or(default_precision) : Precision::fp32;
  const bool lacks_deterministic_flash = request.checked && capabilities.gpu && !capabilities.deterministic_flash;
  const bool has_flash = capabilities.flash_attention(precision) && !lacks_deterministic_flash;
  const models::ModelShape defaults = default_shape_of(request, capabilities, has_flash);
  const models::Index default_batch =
      std::min<models::Index>(defaults.batch, capabilities.recommended_batch.value_or(defaults.batch));
  const models::ModelShape shape{defaults.tiny, request.batch.value_or(default_batch),
                                 request.classes.value_or(defaults.classes),
                                 request.seq_length.value_or(defaults.seq_length), sizes_of(request, defaults.sizes)};

  if (precision == Precision::fp8 && !capabilities.fp8) {
    throw InputError(
        "--precision fp8 needs GPUs of compute capability 8.9 or later, such as the L40S, H100 or B200; use bf16");
  }
  if (precision == Precision::fp8 && shape.batch * shape.seq_length % models::fp8_tile != 0) {
    throw InputError(fmt::format("--precision fp8 needs batch x tokens to be a multiple of {}, and {} x {} is not",
                                 models::fp8_tile, shape.batch, shape.seq_length));
  }
  if (!capabilities.offers(precision)) {
    throw InputError(fmt::format("--precision {} needs Ampere or later GPUs; use fp16 or fp32", name_of(precision)));
  }

  const bool narrow_buckets = request.narrow_buckets && capabilities.gpu;
  const bool sharded = request.sharded.value_or(model.sharded_by_default);
  if (request.shard_group > 0 && !sharded) throw InputError("--shard-group needs --shard full");
  const int passes = request.checked ? 1 : request.accumulate;
  const double learning_rate = request.learning_rate.value_or(model.learning_rate);

  return {.spec = {.model = model,
                   .shape = shape,
                   .precision = precision,
                   .fused_attention = has_flash,
                   .reserve_workspace = capabilities.gpu,
                   .learning_rate = static_cast<float>(learning_rate),
                   .seed = request.seed,
                   .bucket_type = narrow_buckets ? models::DType::bf16 : models::DType::f32,
                   .passes = passes,
                   .recompute = request.recompute,
                   .checked = request.checked},
          .record = {.model = model.name,
                     .size = shape.tiny ? "tiny" : "full",
                     .precision = std::string(name_of(precision)),
                     .batch_size_per_gpu = static_cast<int>(shape.batch) * passes,
                     .seq_length = static_cast<int>(shape.seq_length),
                     .num_classes = static_cast<int>(shape.classes),
                     .default_batch_size = static_cast<int>(defaults.batch),
                     .default_shape = shape.classes == defaults.classes && shape.seq_length == defaults.seq_length &&
                                      shape.sizes == defaults.sizes,
                     .default_precision = precision == default_precision,
                     .learning_rate = learning_rate,
                     .seed = request.seed,
                     .fixed_batch = request.fixed_batch,
                     .gradient_buckets = narrow_buckets ? "bf16" : "fp32",
                     .layers = static_cast<int>(shape.layers()),
                     .shard = sharded ? "full" : "none",
                     .checked = request.checked,
                     .shape_changes = changes_in(shape.sizes, defaults.sizes),
                     .accumulate = passes,
                     .recompute = request.recompute,
                     .expert_group = request.expert_group,
                     .shard_group = request.shard_group},
          .first_batch = request.first_batch};
}

ResolvedWorkload ResolvedWorkload::in_group(std::size_t size, std::size_t position) const {
  ResolvedWorkload own = *this;
  if (is_sharded()) own.spec.shards = division_among(size, position, shard_group_among(size, record.shard_group));
  if (const Index experts = spec.shape.experts(); experts > 0)
    own.spec.experts = division_among(size, position, record.expert_group > 0 ? record.expert_group : experts);
  return own;
}

void ResolvedWorkload::require_groups_in(std::size_t size) const {
  const auto ranks = static_cast<Index>(size);
  // Any group that would do is a divisor of `largest`.
  const auto require = [&](const char* flag, int group, Index largest) {
    if (group == 0 || ranks % group == 0) return;
    throw InputError(fmt::format("{0} {1} does not divide the job's {2}; try {0} {3}", flag, group,
                                 counted(ranks, "rank"), models::largest_divisor_of(largest, group)));
  };
  require("--expert-group", record.expert_group, std::gcd(ranks, spec.shape.experts()));
  require("--shard-group", record.shard_group, ranks);
}

Index needed_bytes(const models::ProgramSpec& spec) {
  models::ProgramSpec brief = spec;
  brief.passes = std::min(spec.passes, 2);  // further ones take no more memory
  const Index arena = models::build_program(brief).arena_bytes;
  return arena + std::min(arena / 10, Index{512} << 20);
}

std::string memory_text(Index bytes) {
  const double mib = static_cast<double>(bytes) / (1 << 20);
  if (mib >= 1024) return fmt::format("{:.1f} GiB", mib / 1024);
  return mib >= 1 ? fmt::format("{:.1f} MiB", mib) : fmt::format("{:.1f} KiB", mib * 1024);
}

void require_fit(const models::ProgramSpec& spec, const MemoryBudget& budget) {
  const Index needed = needed_bytes(spec);
  if (needed <= budget.allowed_bytes) return;

  const std::string limit =
      budget.allowed_bytes < budget.free_bytes
          ? fmt::format(", of which --memory-fraction allows {}", memory_text(budget.allowed_bytes))
          : "";

  throw InputError(
      fmt::format("{} at batch {}{} needs {} of memory, but {} has {} free{}. {}.", spec.model.name, spec.shape.batch,
                  spec.shards.parts > 1 ? fmt::format(" in {} shards", spec.shards.parts) : "", memory_text(needed),
                  budget.device, memory_text(budget.free_bytes), limit, what_would_fit(spec, budget.allowed_bytes)));
}

}  // namespace gpuaccept::training
