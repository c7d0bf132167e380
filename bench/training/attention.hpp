#pragma once

#include "bench/runtime/job.hpp"
#include "bench/training/workload.hpp"
#include "models/backend/backend.hpp"

// Which form of attention a step takes: cuDNN's flash attention, or the slower products around our own softmax.
namespace gpuaccept::training {

/// Why this back end cannot give the step the flash attention that it asks for; empty when it can, or is not asked.
std::string flash_attention_refusal(const models::ProgramSpec& spec, models::Backend& backend);

/// For work that is checked and not timed, where either form will do.
models::ProgramSpec with_supported_attention(models::ProgramSpec spec, models::Backend& backend);

/// If any rank lacks flash attention, all go without, since ranks that ran different steps could not be compared. That
/// is announced, and kept in the workload's record. Every rank calls this together.
void agree_on_attention(runtime::Job& job, models::Backend& backend, ResolvedWorkload& workload);

}  // namespace gpuaccept::training
