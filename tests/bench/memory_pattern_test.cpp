#include "bench/probes/gpu_probes.hpp"
#include "models/backend/cuda/cuda_backend.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scoped_variable.hpp"
#include "tests/support/thread_world.hpp"

namespace gpuaccept::testing {

TEST_CASE("the memory pattern fills what is free, and leaves room for the kernels that CUDA loads late") {
  constexpr models::Index all_bytes = 24 << 20;
  const ScopedVariable size("FAKE_GPU_MIB", "24");
  const runtime::Device device{models::make_cuda_backend(models::find_gpus().gpus.at(0), {})};
  const ScopedVariable fault("FAKE_FAULT", "late_loading");
  ThreadJob threads(1);
  runtime::Job job([&] { return std::make_unique<ThreadWorld>(threads, 0); }, 60, "host");
  runtime::SharedResults results;

  probes::test_memory(job, device, all_bytes, results);

  const MemoryTest test = results.with([](const Results& all) { return all.probes.memory_tests.at(0); });
  CHECK(test.wrong_words == 0);
  CHECK((test.bytes > all_bytes * 3 / 4 && test.bytes < all_bytes));
}

}  // namespace gpuaccept::testing
