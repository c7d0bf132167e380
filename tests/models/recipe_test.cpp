// Accumulation, recomputation and other shapes, on one device.
#include <algorithm>
#include <map>
#include <numeric>

#include "models/backend/cpu/cpu_backend.hpp"
#include "models/backend/transfer.hpp"
#include "models/plan/cost.hpp"
#include "models/verify/checks.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/program_specs.hpp"

using namespace gpuaccept::models;
using gpuaccept::testing::divided;
using gpuaccept::testing::full_spec;
using gpuaccept::testing::sharded;
using gpuaccept::testing::tiny_spec;

namespace {

/// By the names of the parameters.
using Values = std::map<std::string, std::vector<float>>;

struct Trained {
  Values gradients, weights;
  double dropped_choices = 0;
};

/// Two steps. `after_op` may look at, or replace, what an op of the compute lane wrote.
Trained train_twice(const ProgramSpec& spec, const std::function<void(Executor&, const Op&)>& after_op = {}) {
  const auto cpu = make_cpu_backend(1);
  Executor executor(*cpu, build_program(spec));
  executor.prepare();
  executor.reset(0, false, 1);
  const auto step = executor.step_launcher({}, [&](const Op& op) {
    if (after_op) after_op(executor, op);
  });
  step();
  step();
  Trained trained{.dropped_choices = executor.dropped_choices()};
  for (const Parameter& parameter : executor.program().graph.parameters) {
    trained.gradients[parameter.name] = executor.read(parameter.gradient);
    trained.weights[parameter.name] = executor.read(parameter.master);
  }
  return trained;
}

}  // namespace

TEST_CASE("accumulation trains as the larger batch does") {
  constexpr Index passes = 3;
  for (const Model& model : {transformer(), lstm(), llama()}) {
    ProgramSpec spec = tiny_spec(model);
    spec.passes = passes;
    std::vector<std::vector<float>> drawn;  // [step, pass, tokens or labels]
    const Trained accumulated = train_twice(spec, [&](Executor& executor, const Op& op) {
      if (const auto* data = std::get_if<RandomIntegers>(&op)) drawn.push_back(executor.read(data->out));
    });
    REQUIRE(drawn.size() == 2 * passes * 2);
    CHECK(drawn[0] != drawn[2]);

    // The larger batch has those same samples side by side.
    const Index batch = spec.shape.batch;
    spec.passes = 1;
    spec.shape.batch *= passes;
    Index draws = 0;
    const Trained whole = train_twice(spec, [&](Executor& executor, const Op& op) {
      const auto* data = std::get_if<RandomIntegers>(&op);
      if (data == nullptr) return;
      std::vector<float> joined(data->out.count);
      for (Index at = 0; at < data->out.count; ++at) {
        const std::vector<float>& of_pass = drawn[(draws / 2 * passes + at / batch % passes) * 2 + draws % 2];
        joined[at] = of_pass[at / (batch * passes) * batch + at % batch];
      }
      write_tensor(executor.backend(), executor.addresses(), data->out, joined);
      ++draws;
    });
    for (auto [name, sum] : accumulated.gradients) {
      CAPTURE(model.name, name);
      for (float& value : sum) value /= passes;
      CHECK(vector_error(sum, whole.gradients.at(name)) < 1e-4);
      CHECK(vector_error(accumulated.weights.at(name), whole.weights.at(name)) < 1e-4);
    }
  }
}

TEST_CASE("recomputation changes no bit of a gradient, and drops no token twice") {
  for (const Model& model : {llama(), qwen3_30b()}) {
    ProgramSpec spec = tiny_spec(model);
    const Trained kept = train_twice(spec);
    spec.recompute = true;
    const Trained recomputed = train_twice(spec);
    CAPTURE(model.name);
    CHECK(recomputed.gradients == kept.gradients);
    CHECK(recomputed.dropped_choices == kept.dropped_choices);
    CHECK((kept.dropped_choices > 0) == (model.tiny.experts() > 0));
  }
}

TEST_CASE("with recomputation llama-70b fits 64 H100s, for under a third more arithmetic") {
  for (const Precision precision : {Precision::bf16, Precision::fp8}) {
    ProgramSpec spec = sharded(full_spec(llama_70b(), precision), 64);
    spec.recompute = true;
    spec.bucket_type = DType::bf16;
    spec.passes = 4;
    const Program program = build_program(spec);
    CHECK(program.arena_bytes >> 30 < 66);
    CHECK_FALSE(find_hazard(program));
    CHECK(static_cast<double>(program.model_flops()) / 4 / 8192 == Approx(449e9).epsilon(0.005));  // NVIDIA's count
    CHECK(count_cost(program).total.flops < program.model_flops() * 4 / 3);
  }
}

TEST_CASE("bf16 halves what shards reduce, and their replicas sum only once in a step") {
  const auto reduced_bytes = [](ProgramSpec spec, CollectiveOp::Kind kind) {
    Index bytes = 0;
    for (const Instruction& instruction : build_program(divided(std::move(spec), 16, 0, 8, 1)).step) {
      const auto* op = instruction.op<CollectiveOp>();
      if (op != nullptr && op->kind == kind) bytes += op->bytes();
    }
    return bytes;
  };
  using enum CollectiveOp::Kind;
  const ProgramSpec usual = tiny_spec(llama(), Precision::bf16);
  ProgramSpec recipe = usual;
  recipe.bucket_type = DType::bf16;
  recipe.passes = 6;
  CHECK(reduced_bytes(recipe, reduce_scatter) == 3 * reduced_bytes(usual, reduce_scatter));
  CHECK(2 * reduced_bytes(recipe, all_reduce) == reduced_bytes(usual, all_reduce));
}

TEST_CASE("following the advice on any shape leads to one that can be planned, in FP8 too") {
  for (const Model& model : offered_models())
    CHECK((problem_with(model.full.sizes).empty() && problem_with(model.tiny.sizes).empty()));
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    ProgramSpec spec = tiny_spec(seed % 2 == 0 ? llama() : qwen3_30b(), Precision::fp8);
    Sizes& sizes = spec.shape.sizes;
    int draws = 0;
    for (auto& [name, size] : sizes) size = random_below(seed, draws++, name == "layers" ? 3 : 400) - 1;
    for (int round = 0; round < 20 && !problem_with(sizes).empty(); ++round) {
      const std::string problem = problem_with(sizes);
      const std::size_t name = problem.find("try ") + 4;
      const std::size_t equals = problem.find('=');
      sizes.at(problem.substr(name, equals - name)) = std::stoi(problem.substr(equals + 1));
    }
    CAPTURE(seed);
    REQUIRE(problem_with(sizes).empty());
    CHECK_NOTHROW(build_program(spec));
  }
}
