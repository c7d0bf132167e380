#pragma once

#include <optional>
#include <string>

#include "models/plan/program.hpp"
#include "reporting/results/results.hpp"

namespace gpuaccept::training {

/// What the user asked to train. What is left open depends on the devices.
struct WorkloadRequest {
  models::Model model;
  std::optional<bool> tiny;
  std::optional<models::Index> batch, seq_length, classes;
  models::Sizes sizes;  ///< those to change, all of which the model has
  std::optional<models::Precision> precision;
  std::optional<double> learning_rate;
  std::uint64_t seed = 0;
  bool fixed_batch = false;
  bool narrow_buckets = false;
  std::optional<bool> sharded;
  bool checked = false;
  std::int64_t first_batch = 0;  ///< of a checked test whose batch is fixed
  int accumulate = 1;            ///< a checked test, whose weights never change, ignores it
  bool recompute = false;
  int expert_group = 0;  ///< 0 for as many ranks as can be
  int shard_group = 0;
};

/// What every one of the job's devices can do.
struct Capabilities {
  bool gpu = false;
  bool ampere_or_later = false;
  std::optional<int> recommended_batch;  ///< for a small card
  bool fp8 = false;
  bool block_scales = false;         ///< Blackwell's MXFP8 and NVFP4
  bool deterministic_flash = false;  ///< cuDNN's flash attention has a backward pass that repeats itself

  bool offers(models::Precision precision) const;
  bool flash_attention(models::Precision precision) const;
  /// Of a GPU.
  models::Precision usual_16_bits() const {
    return ampere_or_later ? models::Precision::bf16 : models::Precision::fp16;
  }
};

Capabilities capabilities_of(const std::vector<Rank>& ranks);

struct ResolvedWorkload {
  models::ProgramSpec spec;
  Workload record;
  std::int64_t first_batch = 0;

  bool is_sharded() const { return record.shard == "full"; }
  /// Whether the step depends on how many ranks train together.
  bool is_divided() const { return is_sharded() || spec.shape.experts() > 0; }
  /// For one of those ranks. One workload serves each row of a plan, and the nodes that are left after some have
  /// failed. So a shard group that does not divide `size` grows until it does, and the shards still fit. An expert
  /// group must also divide the experts, so it becomes the greatest common divisor.
  ResolvedWorkload in_group(std::size_t size, std::size_t position = 0) const;
  /// For a job of one test. Throws InputError, with a size that would do, unless the groups are exactly as asked for.
  void require_groups_in(std::size_t size) const;
};

/// "heads=32,width=4096", as --shape takes them.
std::string shape_text(const models::Sizes& sizes);

/// Fills in the defaults. Throws InputError for a precision that the GPUs lack, and for sizes that cannot work. The CPU
/// takes only fp32.
ResolvedWorkload resolve(const WorkloadRequest& request, const Capabilities& capabilities);

/// The memory that the job's tightest rank has.
struct MemoryBudget {
  std::string device;  ///< "GPU 3 of node07"
  models::Index free_bytes = 0;
  models::Index allowed_bytes = 0;  ///< less than is free when --memory-fraction says so
};

/// The arena, and a tenth more, up to 512 MiB, for what the libraries take as they start: code, graphs and buffers.
models::Index needed_bytes(const models::ProgramSpec& spec);

/// Throws InputError that says what is needed, what is free, and what would fit.
void require_fit(const models::ProgramSpec& spec, const MemoryBudget& budget);

/// "1.5 GiB", "12 MiB".
std::string memory_text(models::Index bytes);

}  // namespace gpuaccept::training
