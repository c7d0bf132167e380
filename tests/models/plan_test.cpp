#include <algorithm>

#include "models/graph/op_traits.hpp"
#include "models/plan/cost.hpp"
#include "models/plan/memory_plan.hpp"
#include "models/plan/program.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/program_specs.hpp"

using namespace gpuaccept::models;
using gpuaccept::testing::full_spec;
using gpuaccept::testing::sharded;
using gpuaccept::testing::tiny_spec;

TEST_CASE("the full models have the published numbers of parameters") {
  CHECK(build_program(full_spec(resnet50(), Precision::tf32)).parameter_count() == 25'557'032);
  CHECK(build_program(full_spec(transformer(), Precision::bf16)).parameter_count() == 153'203'688);
  CHECK(build_program(full_spec(lstm(), Precision::bf16)).parameter_count() == 18'842'600);  // as torch.nn.LSTM has
  CHECK(build_program(sharded(full_spec(llama(), Precision::bf16), 8)).parameter_count() == 8'030'261'248);
  CHECK(build_program(sharded(full_spec(llama_70b(), Precision::bf16), 64)).parameter_count() == 70'553'706'496);
  for (const int ranks : {1, 16})
    CHECK(build_program(sharded(full_spec(qwen3_30b(), Precision::bf16), ranks)).parameter_count() == 30'532'122'624);
}

TEST_CASE("ResNet-50's forward pass takes the published 4.09 billion multiply-adds for each image") {
  const StepCost cost = count_cost(build_program(full_spec(resnet50(), Precision::tf32)));
  const Cost& forward = *std::ranges::find(cost.by_kind, "convolution", &Cost::kind);
  CHECK(static_cast<double>(forward.flops) / 2 / 64 == Approx(4.09e9).epsilon(0.002));
}

TEST_CASE("no schedule has a hazard") {
  for (const Model& model : all_models()) {
    for (const Precision precision : all_precisions) {
      if (!model.takes(precision)) continue;
      CAPTURE(model.name, name_of(precision));
      for (const int shards : {2, 3, 64}) {
        if (!model.can_be_sharded()) break;
        CHECK(find_hazard(build_program(sharded(tiny_spec(model, precision), shards, 1))).value_or("none") == "none");
        if (model.sharded_by_default && (model.full.experts() == 0 || shards == 64))
          CHECK(find_hazard(build_program(sharded(full_spec(model, precision), shards))).value_or("none") == "none");
      }
      CHECK(find_hazard(build_program(tiny_spec(model, precision))).value_or("none") == "none");
      CHECK(find_hazard(build_program(full_spec(model, precision))).value_or("none") == "none");
      ProgramSpec narrow = tiny_spec(model, precision);
      narrow.bucket_type = DType::bf16;
      CHECK(find_hazard(build_program(narrow)).value_or("none") == "none");
    }
  }
}

TEST_CASE("the hazard check fails when any one wait or signal is removed") {
  std::vector<ProgramSpec> specs{sharded(tiny_spec(llama(), Precision::bf16), 3),
                                 sharded(tiny_spec(llama(), Precision::fp8), 3)};
  for (ProgramSpec& spec : specs) spec.shape.sizes["layers"] = 4;
  for (const Model& model : all_models()) specs.push_back(tiny_spec(model, Precision::bf16));
  for (const ProgramSpec& spec : specs) {
    const Program whole = build_program(spec);
    // In FP8 the output layer has a slot to itself. So it is gathered early, and the later layers' waits cover it too.
    const auto starts_output_layer = [&](std::ptrdiff_t at) {
      const Op* next = std::get_if<Op>(&whole.step.at(at + 1).action);
      const auto* product = next == nullptr ? nullptr : std::get_if<Matmul>(next);
      return product != nullptr && product->b.data.buffer == whole.graph.parameters.back().working.buffer;
    };
    int removed = 0;
    for (std::ptrdiff_t at = 0; at < std::ssize(whole.step); ++at) {
      const auto& action = whole.step[at].action;
      if (!std::holds_alternative<Await>(action) && !std::holds_alternative<Signal>(action)) continue;
      if (spec.shards.parts > 1 && at == 1) continue;  // it only draws the other lane into a graph's capture
      if (spec.precision == Precision::fp8 && starts_output_layer(at)) continue;
      Program broken = whole;
      broken.step.erase(broken.step.begin() + at);
      CAPTURE(spec.model.name, spec.shards.parts, at);
      CHECK(find_hazard(broken).has_value());
      ++removed;
    }
    CHECK(removed >= 6);
  }
}

TEST_CASE("buckets are reduced while backward still runs, cover every gradient once, and end small") {
  for (const Model& model : {resnet50(), transformer(), lstm()}) {
    const Program program = build_program(full_spec(model, Precision::bf16));
    Index covered = 0;
    Index flops_after_first_bucket = 0;
    for (const Instruction& instruction : program.step) {
      if (const auto* reduce = instruction.op<CollectiveOp>()) {
        CHECK(instruction.lane == Lane::communication);
        CHECK(reduce->to.first == covered);
        covered += reduce->to.count;
      } else if (const Op* op = std::get_if<Op>(&instruction.action); op != nullptr && covered > 0) {
        flops_after_first_bucket += traits_of(*op).flops;
      }
    }
    const StepCost cost = count_cost(program);
    CHECK(covered == program.gradients.count);
    CHECK(flops_after_first_bucket > cost.total.flops * 2 / 5);
    CHECK(cost.bucket_bytes.back() < std::min<Index>(program.gradients.bytes() / 16, 4 << 20));
  }
}

TEST_CASE("buffers that are alive together never share memory, whatever the shape") {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    ProgramSpec spec = tiny_spec(all_models()[seed % all_models().size()], all_precisions[random_below(seed, 0, 4)]);
    spec.shape.batch = 1 + random_below(seed, 1, 9);
    spec.shape.classes = 2 + random_below(seed, 2, 300);
    spec.shape.seq_length = 1 + random_below(seed, 3, 70);
    Builder builder(spec.precision, spec.fused_attention);
    spec.model.define(builder, spec.shape);
    builder.differentiate();
    const Graph& graph = builder.graph();
    const MemoryPlan plan = plan_memory(graph, {});
    const std::vector<Lifetime> lives = lifetimes_of(graph);

    Index unshared_bytes = 0;
    int faults = 0;
    for (std::size_t a = 0; a < graph.buffers.size(); ++a) {
      const Index end = plan.offsets[a] + graph.buffers[a].bytes;
      unshared_bytes += round_up(graph.buffers[a].bytes, buffer_alignment_bytes);
      faults += plan.offsets[a] % buffer_alignment_bytes != 0 || end > plan.bytes ? 1 : 0;
      for (std::size_t b = 0; b < a; ++b) {
        const bool overlap = plan.offsets[b] < end && plan.offsets[a] < plan.offsets[b] + graph.buffers[b].bytes;
        const bool apart = lives[a].last_op < lives[b].first_op || lives[b].last_op < lives[a].first_op;
        faults += overlap && (!apart || graph.buffers[a].persistent || graph.buffers[b].persistent) ? 1 : 0;
      }
    }
    CAPTURE(seed);
    CHECK(faults == 0);
    CHECK(plan.bytes < unshared_bytes);
  }
}

TEST_CASE("activations borrow the gradients' memory, but only until backward writes them") {
  for (const Model& model : all_models()) {
    for (const Precision precision : {Precision::fp32, Precision::bf16}) {
      ProgramSpec spec = full_spec(model, precision);
      spec.shape.batch = 1;
      const Program program = build_program(spec);
      const Graph& graph = program.graph;
      const std::vector<Lifetime> lives = lifetimes_of(graph);
      int borrowed = 0;
      int too_late = 0;
      for (const Parameter& parameter : graph.parameters) {
        const Index first = program.buffer_offsets[parameter.gradient.buffer];
        const Index end = first + 4 * round_up(parameter.gradient.count, parameter_alignment);
        const bool padded = end > first + parameter.gradient.bytes();
        for (std::size_t buffer = 0; buffer < graph.buffers.size(); ++buffer) {
          const Index offset = program.buffer_offsets[buffer];
          if (graph.buffers[buffer].persistent || offset >= end || offset + graph.buffers[buffer].bytes <= first)
            continue;
          ++borrowed;
          too_late += padded || lives[buffer].last_op >= lives[parameter.written_gradient.buffer].first_op ? 1 : 0;
        }
      }
      CAPTURE(model.name, name_of(precision));
      CHECK(borrowed > 0);
      CHECK(too_late == 0);
    }
  }
}

TEST_CASE("the ranks' shares hold every weight once, and their memory shrinks with their number") {
  for (const int shards : {2, 3, 7}) {
    std::map<std::size_t, Index> covered;
    for (int own = 0; own < shards; ++own) {
      const Program program = build_program(sharded(tiny_spec(llama()), shards, own));
      for (std::size_t i = 0; i < program.shares.size(); ++i) {
        const Parameter& parameter = program.graph.parameters[i];
        const auto [first, count, place] = program.shares[i];
        CHECK((count == 0 || parameter.of_norm || first == covered[i]));
        CHECK((parameter.of_norm ? place + count <= program.replicated_count
                                 : count == 0 || place >= program.replicated_count));
        covered[i] = parameter.of_norm ? count : covered[i] + count;
        if (own == shards - 1) CHECK(covered[i] == parameter.master.count);
      }
    }
  }
  const auto gib_on = [](int shards, Precision precision) {
    return build_program(sharded(full_spec(llama(), precision), shards)).arena_bytes >> 30;
  };
  CHECK(gib_on(1, Precision::bf16) > 130);
  CHECK(gib_on(8, Precision::bf16) < 70);  // of an H100's 79, which leaves room for NCCL
  CHECK(gib_on(8, Precision::fp8) < gib_on(8, Precision::bf16));
  CHECK(gib_on(64, Precision::bf16) < gib_on(8, Precision::bf16) - 12);
}
