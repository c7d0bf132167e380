#pragma once

#include "bench/runtime/device.hpp"

namespace gpuaccept::burn {

inline constexpr models::Index mebibyte = models::Index{1} << 20;

struct MemoryBlock {
  models::Memory memory;
  models::Index bytes = 0;  ///< a multiple of 16
};

/// Takes `most_bytes`, or all that is free but for a little that the driver needs. Every rank calls this together.
/// CUDA loads a kernel at its first launch, and needs free memory for that. So first launch each one that will be used.
std::vector<MemoryBlock> take_free_memory(runtime::Job& job, const runtime::Device& device, models::Index most_bytes);

}  // namespace gpuaccept::burn
