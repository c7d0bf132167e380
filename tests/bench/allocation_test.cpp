// Replaces operator new, so it is a program of its own.
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include <dlfcn.h>
#include <execinfo.h>

#include "bench/training/step_timer.hpp"
#include "models/backend/cpu/cpu_backend.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/program_specs.hpp"

namespace {

std::atomic<bool> counting = false;
std::atomic<int> allocations = 0;

/// oneDNN allocates inside every call, which is not ours to stop.
bool called_from_onednn() {
  std::array<void*, 32> frames{};
  const int depth = backtrace(frames.data(), frames.size());
  for (int i = 0; i < depth; ++i) {
    Dl_info place{};
    if (dladdr(frames[i], &place) != 0 && std::strstr(place.dli_fname, "libdnnl") != nullptr) return true;
  }
  return false;
}

int allocations_in(const std::function<void()>& work) {
  allocations = 0;
  counting = true;
  work();
  counting = false;
  return allocations;
}

}  // namespace

void* operator new(std::size_t bytes) {
  if (counting && !called_from_onednn()) ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

TEST_CASE("timed steps allocate nothing, on either lane") {
  using namespace gpuaccept;
  REQUIRE(allocations_in([] { std::vector<int>(100).swap(*std::make_unique<std::vector<int>>()); }) == 2);

  const runtime::Device device{.backend = models::make_cpu_backend(1)};
  for (const models::Model& model : models::all_models()) {
    for (const bool fused_attention : {false, true}) {
      models::ProgramSpec spec = testing::tiny_spec(model);
      spec.fused_attention = fused_attention;
      models::Executor executor(*device.backend, models::build_program(spec));
      executor.prepare();
      executor.reset(0, false, 1);
      int all_reduces = 0;
      const auto step =
          executor.step_launcher([&](const models::CollectiveOp&, const void*, void*, void*) { ++all_reduces; });
      training::StepTimer timer(device, executor.addresses().of<float>(executor.program().graph.loss));
      std::array<training::StepSample, 2> samples{};

      CAPTURE(model.name, fused_attention);
      CHECK(allocations_in([&] { timer.run(step, samples, [](std::size_t /*finished*/) {}); }) == 0);
      CHECK((all_reduces > 2 && samples[1].seconds > 0 && samples[1].loss > 0));
    }
  }
}
