#include "bench/burn/free_memory.hpp"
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
  const std::vector<burn::MemoryBlock> blocks = burn::take_free_memory(job, device, most_bytes);
  MemoryTest own{.rank = job.rank()};
  for (const burn::MemoryBlock& block : blocks) own.bytes += block.bytes;
  // All is written before any is read, so that the words come from memory and not from a cache.
  for (const bool inverted : {false, true}) {
    for (std::size_t block = 0; block < blocks.size(); ++block) {
      instruments.write_pattern(blocks[block].memory.get(), blocks[block].bytes / word_bytes, {block, inverted});
    }
    for (std::size_t block = 0; block < blocks.size(); ++block) {
      own.wrong_words += static_cast<std::int64_t>(instruments.count_wrong_words(
          blocks[block].memory.get(), blocks[block].bytes / word_bytes, {block, inverted}));
      progress.advance();
    }
  }
  const std::vector<MemoryTest> by_rank = runtime::gather(job.control(), own);
  results.with([&](Results& all) { append(all.probes.memory_tests, by_rank); });
}

}  // namespace gpuaccept::probes
