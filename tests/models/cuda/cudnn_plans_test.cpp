// The real cuDNN, with no GPU, compiles a plan for each graph that the production code makes.
#include <fstream>
#include <set>
#include <sstream>

#include "models/backend/cuda/cudnn_ops.hpp"
#include "models/verify/op_cases.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/program_specs.hpp"

using namespace gpuaccept::models;

namespace {

cuda::CudnnTarget described(const std::string& gpu, bool deterministic = false) {
  std::ostringstream description;
  description << std::ifstream(GPUACCEPT_FIXTURES "/devices/" + gpu + ".json").rdbuf();
  return {nullptr, description.str(), std::map<std::string, int>{{"a100", 80}, {"h100", 90}, {"b200", 100}}.at(gpu),
          deterministic};
}

void require_plans(cuda::CudnnPlans& plans, const std::vector<Op>& ops, Index workspace_bytes) {
  for (const Op& op : ops) {
    if (plans.refusal(op, workspace_bytes).empty()) continue;
    std::visit(
        [&]<typename Alternative>(const Alternative& failed) {
          if constexpr (cuda::CudnnOp<Alternative>) {
            FAIL_CHECK(cuda::problem_of(failed) << ": " << plans.graph_for(failed)->last_refusal());
          }
        },
        op);
  }
}

/// Returns how many distinct graphs the program needs.
std::size_t plan_program(const cuda::CudnnTarget& target, const ProgramSpec& spec) {
  cuda::CudnnPlans plans(target);
  const Program program = build_program(spec);
  require_plans(plans, program.graph.ops, program.workspace.bytes());
  std::set<std::shared_ptr<cuda::CudnnGraph>> graphs;
  for (const Op& op : program.graph.ops) {
    std::visit(
        [&]<typename Alternative>(const Alternative& planned) {
          if constexpr (cuda::CudnnOp<Alternative>) graphs.insert(plans.graph_for(planned));
        },
        op);
  }
  return graphs.size();
}

}  // namespace

TEST_CASE("cuDNN plans every graph of the full-size models, deterministic or not") {
  const std::string gpu = GENERATE("a100", "h100", "b200");
  const bool deterministic = GENERATE(false, true);
  CAPTURE(gpu, deterministic);
  const cuda::CudnnTarget target = described(gpu, deterministic);
  for (const Precision precision : all_precisions) {
    if (!resnet50().takes(precision)) continue;
    CAPTURE(name_of(precision));
    // 23 shapes in three passes, less the gradient of the images.
    CHECK(plan_program(target, gpuaccept::testing::full_spec(resnet50(), precision)) == 68);
  }
  if (deterministic && gpu == "a100") return;  // whose attention is then unfused, and needs no cuDNN
  CHECK(plan_program(target, gpuaccept::testing::full_spec(transformer(), Precision::bf16)) == 2);
  ProgramSpec large = gpuaccept::testing::full_spec(llama(), Precision::bf16);
  if (!deterministic) {
    for (const Model& model : {llama_70b(), qwen3_30b()}) {
      if (gpu == "h100") CHECK(plan_program(target, gpuaccept::testing::full_spec(model, Precision::bf16)) == 2);
    }
    CHECK(plan_program(target, large) == 2);
    return;
  }
  large.shape.seq_length = 2048;
  for (const Index batch : {1, 4}) {  // as the fingerprint has, and a checked test
    large.shape.batch = batch;
    CHECK(plan_program(target, large) == 2);
  }
}

TEST_CASE("cuDNN plans the self-test's graphs, so that it raises no false alarm") {
  const std::string gpu = GENERATE("a100", "h100", "b200");
  cuda::CudnnPlans plans(described(gpu));
  for (const Precision precision : all_precisions) {
    if (precision == Precision::fp8) continue;  // which gives cuDNN the graphs of bf16
    CAPTURE(gpu, name_of(precision));
    for (const OpCase& op_case : op_cases()) {
      // Flash attention takes seconds to compile, and fp16 differs from bf16 in no way that a plan could refuse.
      if (op_case.needs == OpCase::Needs::flash_attention && precision != Precision::bf16) continue;
      require_plans(plans, op_case.build(precision).graph.ops, case_workspace_bytes);
    }
    for (const bool deterministic : {false, true}) {
      CHECK(plan_program(described(gpu, deterministic), gpuaccept::testing::tiny_spec(resnet50(), precision)) > 20);
    }
  }
}

TEST_CASE("cuDNN refuses a graph that it has no engine for") {
  cuda::CudnnPlans plans(described("h100"));
  const Attention ragged_heads{.shape = {64, 2, 2, 20}, .qkv = {.type = DType::bf16}};
  CHECK_FALSE(plans.refusal(ragged_heads, case_workspace_bytes).empty());
  CHECK_THAT(plans.graph_for(ragged_heads)->last_refusal(), contains_text("multiple of 8"));
}
