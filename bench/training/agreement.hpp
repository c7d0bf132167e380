#pragma once

#include <optional>

#include "bench/runtime/device.hpp"
#include "bench/runtime/job.hpp"
#include "bench/training/workload.hpp"
#include "models/backend/backend.hpp"

// What all ranks must do alike, if their times and results are to be compared.

namespace gpuaccept::training {

// Which form of attention a step takes: cuDNN's flash attention, or the slower products around our own softmax.

/// Why this back end cannot give the step the flash attention that it asks for; empty when it can, or is not asked.
std::string flash_attention_refusal(const models::ProgramSpec& spec, models::Backend& backend);

/// For work that is checked and not timed, where either form will do.
models::ProgramSpec with_supported_attention(models::ProgramSpec spec, models::Backend& backend);

inline constexpr double most_tuning_seconds = 15;

/// The first rank of each `kind` runs `tune`, and the others take its choices. If each GPU timed its own algorithms,
/// the noise in that would look like a difference between the GPUs. Every rank calls this together.
void tune_once_per_kind(runtime::Job& job, models::Backend& backend, const std::string& kind,
                        const std::function<void()>& tune);

/// Plans the workload's step in the device's memory, and chooses its algorithms. Every rank calls this together.
void plan_step(runtime::Job& job, const runtime::Device& device, ResolvedWorkload& workload, const MemoryBudget& budget,
               std::optional<models::Executor>& executor);

/// Rank 0 adds the values of the ranks that have one, as a round. Every rank calls this together.
void record_digests(runtime::Job& job, runtime::SharedResults& results, std::string_view subject,
                    const std::string& test, const std::string& kind, std::optional<std::uint64_t> value);

}  // namespace gpuaccept::training
