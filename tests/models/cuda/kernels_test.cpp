// The table of op cases through the CUDA back end: our kernels from their own source, and the libraries as doubles.
#include <set>
#include <utility>

#include <cuda_runtime_api.h>

#include "models/backend/cpu/cpu_backend.hpp"
#include "models/backend/cuda/cuda_backend.hpp"
#include "models/graph/op_traits.hpp"
#include "models/verify/case_run.hpp"
#include "models/verify/checks.hpp"
#include "reporting/text/lists.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/checked_steps.hpp"
#include "tests/support/cuda/machine.hpp"
#include "tests/support/program_specs.hpp"
#include "tests/support/scoped_variable.hpp"
#include "tests/support/step_ops.hpp"

using namespace gpuaccept::models;
using gpuaccept::testing::ScopedVariable;

namespace {

bool has_epilogue(const OpCase& op_case) {
  return std::ranges::any_of(op_case.build(Precision::fp32).graph.ops, [](const Op& op) {
    const auto* product = std::get_if<Matmul>(&op);
    return product != nullptr && (product->bias || product->relu_mask || product->gate_mask || product->a_sums);
  });
}

/// Returns how many cases it checked.
int check_table(Index guard_bytes, const std::function<bool(const OpCase&)>& wanted = {}) {
  int checked = 0;
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(0), {});
  const auto cpu = make_cpu_backend(1);
  for (const Precision precision : all_precisions) {
    for (const OpCase& op_case : op_cases()) {
      const bool lacks_flash = op_case.needs == OpCase::Needs::flash_attention && storage_type(precision) == DType::f32;
      if (lacks_flash || !op_case.takes(precision) || (wanted && !wanted(op_case))) continue;
      ++checked;
      CAPTURE(op_case.name, name_of(precision));
      const Discrepancy worst = check_op(op_case, precision, *gpu, *cpu, guard_bytes);
      CAPTURE(worst.what);
      // The self-test's tolerances must leave room for a real GPU's other orders of summation.
      CHECK(worst.error <= worst.tolerance / 3);
    }
  }
  return checked;
}

}  // namespace

TEST_CASE("every op matches the reference on a GPU so small that kernels loop", "[kernels]") {
  const ScopedVariable multiprocessors("FAKE_GPU_SMS", "1");
  CHECK(check_table(256) > 100);
}

TEST_CASE("a checked step can be replayed alone, and shows a flipped bit wherever it is", "[kernels]") {
  using gpuaccept::testing::tiny_spec;
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(0), {.deterministic = true});
  gpuaccept::testing::check_a_checked_step(*gpu, tiny_spec(lstm(), Precision::fp16));
  gpuaccept::testing::check_a_checked_step(*gpu, gpuaccept::testing::sharded(tiny_spec(llama(), Precision::fp8), 3, 1));
  ProgramSpec experts = gpuaccept::testing::divided(tiny_spec(qwen3_30b(), Precision::fp8), 4, 1, 2, 4);
  experts.shape = gpuaccept::testing::with_layers(experts.shape, 1);
  experts.bucket_type = DType::bf16;
  gpuaccept::testing::check_a_checked_step(*gpu, experts);
}

TEST_CASE("every op matches the reference on 132 SMs, run backwards, with no slack around buffers", "[kernels]") {
  const ScopedVariable multiprocessors("FAKE_GPU_SMS", "132");
  const ScopedVariable reversed("FAKE_REVERSED", "1");
  CHECK(check_table(0) > 100);
}

TEST_CASE("our kernels do the epilogues that cuBLASLt refuses", "[kernels]") {
  const ScopedVariable fault("FAKE_FAULT", "no_epilogues");
  CHECK(check_table(0, has_epilogue) >= 16);  // two cases of linear layers and two of LSTMs, in four precisions
}

TEST_CASE("attention's backward pass gets a clean workspace from a cuDNN that depends on it", "[kernels]") {
  const ScopedVariable version("FAKE_CUDNN_VERSION", "91600");
  CHECK(check_table(0, [](const OpCase& op_case) { return op_case.name == "flash attention"; }) == 2);
}

TEST_CASE("a replayed graph does what eager launches do", "[kernels]") {
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(0), {.deterministic = true});
  for (const Model& model : all_models()) {
    const Discrepancy worst = check_replay(gpuaccept::testing::tiny_spec(model, Precision::bf16), *gpu);
    CAPTURE(model.name, worst.what);
    CHECK(worst.error == 0);
  }
}

TEST_CASE("every launch of a full-size step is legal, and our kernels fill 132 SMs", "[kernels]") {
  const ScopedVariable multiprocessors("FAKE_GPU_SMS", "132");
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(0), {});
  for (const Model& model : offered_models()) {
    for (const Precision precision : {Precision::tf32, Precision::bf16, Precision::fp8}) {
      if (!model.takes(precision) || (model.sharded_by_default && precision == Precision::tf32)) continue;
      ProgramSpec spec = gpuaccept::testing::full_spec(model, precision);
      if (model.sharded_by_default) {
        spec.shape = gpuaccept::testing::with_layers(spec.shape, model.name == "llama" ? 3 : 1);
        spec.shape.classes = 8192;
        spec = gpuaccept::testing::sharded(spec, 8);
      }
      if (model.name == "llama-70b") spec.shape.sizes["hidden"] = spec.shape.seq_length = 2048;  // its width is new
      if (model.name == "transformer" && precision == Precision::tf32) spec.shape.batch = 8;     // for the host's sake
      const Program program = build_program(spec);
      // Captured work is checked and never run, so this memory is never touched.
      void* arena = nullptr;
      REQUIRE(cudaMalloc(&arena, program.arena_bytes) == cudaSuccess);
      Addresses addresses{.workspace = program.workspace};
      for (const Index offset : program.buffer_offsets)
        addresses.buffers.push_back(static_cast<std::byte*>(arena) + offset);
      std::vector<Kernel> kernels;
      const std::vector<Op> ops = step_ops(program);
      kernels.reserve(ops.size());
      for (const Op& op : ops) kernels.push_back(gpu->prepare(op, addresses));
      std::set<std::string_view> underfilled;
      int filled = 0;
      CAPTURE(model.name, name_of(precision));
      CHECK_NOTHROW(gpu->record([&] {
        for (std::size_t i = 0; i < ops.size(); ++i) {
          std::size_t& blocks = gpuaccept::fake::most_blocks_launched = 0;
          gpu->launch(Lane::compute, kernels[i]);
          filled += blocks >= 132 ? 1 : 0;
          // A megabyte takes a third of a microsecond, which is less than any launch.
          const OpTraits traits = traits_of(ops[i]);
          if (blocks > 0 && blocks < 132 && traits.bytes() > 1'000'000) underfilled.insert(traits.kind);
        }
      }));
      CAPTURE(underfilled);
      CHECK(underfilled.empty());
      CHECK(filled > (model.built_on.empty() ? 30 : 15));
      cudaFree(arena);
    }
  }
}

TEST_CASE("the pattern and checksum kernels agree with the CPU, and see one flipped bit in a tail", "[kernels]") {
  const ScopedVariable multiprocessors("FAKE_GPU_SMS", "1");
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(0), {});
  const auto cpu = make_cpu_backend(1);
  Instruments& instruments = gpu->instruments();
  const Pattern pattern{.key = 7};
  for (const Index count : {1, 255, 257, 10'007}) {
    CAPTURE(count);
    const Index bytes = count * 4;
    const Memory words = gpu->allocate(bytes);
    instruments.write_pattern(words.get(), count, pattern);
    CHECK(instruments.count_wrong_words(words.get(), count, pattern) == 0);
    CHECK(std::cmp_equal(instruments.count_wrong_words(words.get(), count, {.key = 7, .inverted = true}), count));

    std::vector<std::uint32_t> on_host(count);
    gpu->download(on_host.data(), words.get(), bytes);
    CHECK(cpu->instruments().count_wrong_words(on_host.data(), count, pattern) == 0);
    const std::uint64_t checksum = instruments.checksum(words.get(), count);
    CHECK(checksum == cpu->instruments().checksum(on_host.data(), count));

    on_host.back() ^= 1U;
    gpu->upload(words.get(), on_host.data(), bytes);
    CHECK(instruments.count_wrong_words(words.get(), count, pattern) == 1);
    CHECK(instruments.checksum(words.get(), count) != checksum);
  }
}

TEST_CASE("before sm_90, the deterministic back end does without flash attention", "[kernels]") {
  const std::vector<Op> ops = build_program(gpuaccept::testing::tiny_spec(transformer(), Precision::bf16)).graph.ops;
  const auto offers_all = [&](const char* capability, bool deterministic) {
    const ScopedVariable model("FAKE_GPU_CAPABILITY", capability);
    const auto gpu = make_cuda_backend(find_gpus().gpus.at(0), {.deterministic = deterministic});
    return std::ranges::all_of(ops, [&](const Op& op) { return gpu->refusal(op, case_workspace_bytes).empty(); });
  };
  CHECK(offers_all("90", true));
  CHECK(offers_all("80", false));
  CHECK_FALSE(offers_all("80", true));
}

TEST_CASE("a cuDNN for another CUDA is noticed, and its file is named", "[kernels]") {
  CHECK_FALSE(cuda_library_mismatch());
  const ScopedVariable fault("FAKE_FAULT", "cudnn_for_other_cuda");
  CHECK_THAT(cuda_library_mismatch().value_or(""), contains_text("cuda_kernels_test was built for CUDA"));
}

TEST_CASE("a drill's stretched work still gives its result", "[kernels]") {
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(0), {});
  Instruments& instruments = gpu->instruments();
  constexpr Index count = 100;
  const Pattern pattern{.key = 3};
  const Memory words = gpu->allocate(count * 4);
  instruments.stretch([&] { instruments.write_pattern(words.get(), count, pattern); }, 2)();
  CHECK(instruments.count_wrong_words(words.get(), count, pattern) == 0);
}

TEST_CASE("FP8 training follows bf16's falling loss", "[kernels]") {
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(0), {});
  for (const Model& model : {llama(), transformer(), qwen3_30b()}) {
    const auto losses_in = [&](Precision precision) {
      ProgramSpec spec = gpuaccept::testing::tiny_spec(model, precision);
      spec.shape.batch = 2;
      spec.learning_rate = model.optimiser == Optimiser::adamw ? 0.003F : 0.03F;
      Executor executor(*gpu, build_program(spec));
      executor.prepare();
      executor.reset(0, true, 1);
      const auto step = executor.step_launcher({});
      std::vector<float> losses;
      while (losses.size() < 25) {
        step();
        losses.push_back(executor.read(executor.program().graph.loss)[0]);
      }
      return losses;
    };
    const std::vector<float> wide = losses_in(Precision::bf16);
    const std::vector<float> narrow = losses_in(Precision::fp8);
    CAPTURE(model.name, wide, narrow);
    CHECK(narrow.back() < narrow.front() / 2);
    CHECK(largest_error(narrow, wide) < 0.03);
    CHECK(narrow != wide);
  }
}

TEST_CASE("recomputation changes no bit of a gradient in FP8, as the scales move", "[kernels]") {
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(0), {.deterministic = true});
  for (const Model& model : {llama(), qwen3_30b()}) {
    const auto gradients_with = [&](bool recompute) {
      ProgramSpec spec = gpuaccept::testing::tiny_spec(model, Precision::fp8);
      spec.shape.batch = 1;
      spec.recompute = recompute;
      Executor executor(*gpu, build_program(spec));
      executor.prepare();
      executor.reset(0, false, 1);
      for (int step = 0; step < 2; ++step) executor.step_launcher({})();
      return gpuaccept::transformed(executor.program().graph.parameters,
                                    [&](const Parameter& parameter) { return executor.read(parameter.gradient); });
    };
    CAPTURE(model.name);
    CHECK(gradients_with(true) == gradients_with(false));
  }
}

TEST_CASE("an FP8 scale follows its tensor's largest value, in powers of two", "[kernels]") {
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(0), {});
  const auto exact = std::ranges::find(op_cases(), OpCase::InFp8::exact, &OpCase::in_fp8);
  CaseRun run(*gpu, exact->build(Precision::fp8), 0);
  for (const CaseGraph::Input& input : run.graph().inputs)
    run.write(input.tensor, std::vector<float>(input.tensor.count, 3));
  run.run();
  // 3 / 448 is just under 2^-7, and 3 / 57344 just under 2^-14. Each gets four times that.
  CHECK(run.read(run.graph().graph.fp8_scales) == std::vector<float>{0x1p-5F, 0, 448, 0, 0x1p-12F, 0, 57344, 0});
  CHECK(run.read(run.graph().graph.fp8_weight_scales) == std::vector<float>{0x1p-5F, 0, 448, 0});
}
