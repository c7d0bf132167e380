#include <algorithm>

#include "bench/probes/copies.hpp"
#include "bench/runtime/messages.hpp"
#include "bench/runtime/progress.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::probes {

using models::Index;
using models::Memory;

void test_memory(runtime::Job& job, const runtime::Device& device, Index most_bytes, runtime::SharedResults& results) {
  runtime::Progress progress(job, "memory pattern");
  models::Backend& backend = *device.backend;
  models::Instruments& instruments = backend.instruments();
  {
    // CUDA loads a kernel at its first launch, and the check allocates its totals then. Both need free memory.
    const Memory word = backend.allocate(word_bytes);
    instruments.write_pattern(word.get(), 1, {});
    instruments.count_wrong_words(word.get(), 1, {});
  }
  // Read now, since the other probes' libraries have taken some. The driver needs a little of it for itself.
  const Index free_bytes = device.own_free_bytes(job);
  const Index bytes = std::min(most_bytes, free_bytes - std::min(free_bytes / 16, 256 * mebibyte));
  constexpr Index largest_block_bytes = 1024 * mebibyte;
  constexpr Index least_block_bytes = 16 * mebibyte;
  std::vector<std::pair<Memory, Index>> blocks;  // each with its words
  MemoryTest own{.rank = job.rank()};
  for (Index block_bytes = largest_block_bytes; block_bytes >= least_block_bytes && bytes - own.bytes >= word_bytes;) {
    const Index words = std::min(block_bytes, bytes - own.bytes) / word_bytes;
    try {
      blocks.emplace_back(backend.allocate(words * word_bytes), words);
      own.bytes += words * word_bytes;
    } catch (const models::OutOfMemory&) {
      block_bytes /= 2;  // what is free need not lie together
    }
  }
  // All is written before any is read, so that the words come from memory and not from a cache.
  for (const bool inverted : {false, true}) {
    for (std::size_t block = 0; block < blocks.size(); ++block) {
      instruments.write_pattern(blocks[block].first.get(), blocks[block].second, {block, inverted});
    }
    for (std::size_t block = 0; block < blocks.size(); ++block) {
      own.wrong_words += static_cast<std::int64_t>(
          instruments.count_wrong_words(blocks[block].first.get(), blocks[block].second, {block, inverted}));
      progress.advance();
    }
  }
  const std::vector<MemoryTest> by_rank = runtime::gather(job.control(), own);
  results.with([&](Results& all) { append(all.probes.memory_tests, by_rank); });
}

}  // namespace gpuaccept::probes
