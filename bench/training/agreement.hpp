#pragma once

#include <optional>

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

/// If any rank lacks flash attention, all go without, since ranks that ran different steps could not be compared. That
/// is announced, and kept in the workload's record. Every rank calls this together.
void agree_on_attention(runtime::Job& job, models::Backend& backend, ResolvedWorkload& workload);

/// The first rank of each `kind` runs `tune`, and the others take its choices. If each GPU timed its own algorithms,
/// the noise in that would look like a difference between the GPUs. Every rank calls this together.
void tune_once_per_kind(runtime::Job& job, models::Backend& backend, const std::string& kind,
                        const std::function<void()>& tune);

/// Rank 0 adds the values of the ranks that have one, as a round. Every rank calls this together.
void record_digests(runtime::Job& job, runtime::SharedResults& results, std::string_view subject,
                    const std::string& test, const std::string& kind, std::optional<std::uint64_t> value);

}  // namespace gpuaccept::training
