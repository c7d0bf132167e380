#pragma once

#include "bench/runtime/job.hpp"
#include "models/backend/backend.hpp"

namespace gpuaccept::training {

/// The first rank of each `kind` runs `tune`, and the others take its choices. If each GPU timed its own algorithms,
/// the noise in that would look like a difference between the GPUs. Every rank calls this together.
void tune_once_per_kind(runtime::Job& job, models::Backend& backend, const std::string& kind,
                        const std::function<void()>& tune);

}  // namespace gpuaccept::training
