#pragma once

#include <optional>

#include "bench/runtime/job.hpp"

namespace gpuaccept::training {

/// Rank 0 adds the values of the ranks that have one, as a round. Every rank calls this together.
void record_digests(runtime::Job& job, runtime::SharedResults& results, std::string_view subject,
                    const std::string& test, const std::string& kind, std::optional<std::uint64_t> value);

}  // namespace gpuaccept::training
