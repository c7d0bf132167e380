#include "bench/burn/free_memory.hpp"

#include <algorithm>

namespace gpuaccept::burn {

std::vector<MemoryBlock> take_free_memory(runtime::Job& job, const runtime::Device& device, models::Index most_bytes) {
  constexpr models::Index unit_bytes = 16;
  constexpr models::Index least_block_bytes = 16 * mebibyte;
  const models::Index free_bytes = device.own_free_bytes(job);
  const models::Index wanted_bytes = std::min(most_bytes, free_bytes - std::min(free_bytes / 16, 256 * mebibyte));
  models::Index left_bytes = wanted_bytes / unit_bytes * unit_bytes;
  std::vector<MemoryBlock> blocks;
  for (models::Index block_bytes = 1024 * mebibyte; block_bytes >= least_block_bytes && left_bytes > 0;) {
    const models::Index bytes = std::min(block_bytes, left_bytes);
    try {
      blocks.push_back({device.backend->allocate(bytes), bytes});
      left_bytes -= bytes;
    } catch (const models::OutOfMemory&) {
      block_bytes /= 2;  // what is free need not lie together
    }
  }
  return blocks;
}

}  // namespace gpuaccept::burn
