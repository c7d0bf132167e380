// What a step may cost on a GPU, counted from its plan. docs/performance.md gives the figures.
#include <algorithm>
#include <set>

#include "models/plan/cost.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/program_specs.hpp"
#include "tests/support/step_ops.hpp"

using namespace gpuaccept::models;
using gpuaccept::testing::full_spec;
using gpuaccept::testing::sharded;

namespace {

using Kinds = std::set<std::string>;

Kinds kinds_of(const StepCost& cost) {
  Kinds kinds;
  for (const Cost& row : cost.by_kind) kinds.insert(row.kind);
  return kinds;
}

template <typename Wanted>
std::vector<Wanted> ops_of(const Program& program) {
  std::vector<Wanted> found;
  for (const Op& op : step_ops(program)) {
    if (const auto* wanted = std::get_if<Wanted>(&op)) found.push_back(*wanted);
  }
  return found;
}

Peaks h100(Precision precision) { return {precision == Precision::tf32 ? 495e12 : 989e12, 3350e9, 1979e12}; }

}  // namespace

TEST_CASE("ResNet-50 in bf16 moves at most 400 MB for each image, in no pass that could be fused away") {
  const Program program = build_program(full_spec(resnet50(), Precision::bf16));
  const StepCost cost = count_cost(program);
  CHECK(cost.total.bytes / 64 <= 400'000'000);
  CHECK(kinds_of(cost) == Kinds{"random data", "convolution", "convolution, input gradient",
                                "convolution, filter gradient", "batch norm", "batch norm, backward", "pooling",
                                "matmul", "cross-entropy", "convert gradients", "optimiser", "step state"});
  CHECK(ops_of<Convert>(program).size() <= cost.bucket_bytes.size());
  CHECK(ops_of<RandomUniform>(program).size() == 1);  // the images; nothing is zeroed
  CHECK(ops_of<Convolution>(program).at(0).window.in_channels % 4 == 0);
  const auto masks_with_bits = [](const BatchNorm& op) { return op.relu_mask.bytes() * 8 == op.y.count; };
  CHECK(std::ranges::count_if(ops_of<BatchNorm>(program), masks_with_bits) == 49);  // all but the shortcuts'
}

TEST_CASE("the Transformer in 16 bits has no pass for a bias, a ReLU, a sum or a copy, and no attention matrix") {
  for (const Precision precision : {Precision::bf16, Precision::fp16}) {
    const Program program = build_program(full_spec(transformer(), precision));
    CHECK(kinds_of(count_cost(program)) == Kinds{"random data", "embedding", "matmul", "attention",
                                                 "attention, backward", "layer norm", "layer norm, backward",
                                                 "cross-entropy", "optimiser", "step state"});
    CHECK(ops_of<Matmul>(program).size() == 147);  // three for each of the 49 linear layers
    constexpr Index attention_matrix_bytes = Index{32} * 16 * 512 * 512 * 2;
    for (const Buffer& buffer : program.graph.buffers)
      CHECK((buffer.persistent || buffer.bytes < attention_matrix_bytes));
  }
}

TEST_CASE("each bucket is updated, 16-bit weights and all, by one pass that directly follows its all-reduce") {
  for (const Model& model : {resnet50(), transformer(), lstm()}) {
    const Program program = build_program(full_spec(model, Precision::bf16));
    Index updated = 0;
    for (std::size_t at = 0; at < program.step.size(); ++at) {
      const auto* reduce = program.step[at].op<CollectiveOp>();
      if (reduce == nullptr) continue;
      const Instruction& next = program.step.at(at + 1);
      const Sgd& update = std::get<Sgd>(std::get<Op>(next.action));
      CHECK((next.lane == Lane::communication && update.gradients.first == reduce->to.first));
      updated += update.narrow_weights.count;
    }
    CHECK(updated == program.weights.count);
  }
}

TEST_CASE("bf16 buckets halve the all-reduces, and move no more memory") {
  for (const Model& model : {resnet50(), transformer(), lstm()}) {
    ProgramSpec spec = full_spec(model, Precision::bf16);
    const StepCost wide = count_cost(build_program(spec));
    spec.bucket_type = DType::bf16;
    StepCost narrow = count_cost(build_program(spec));
    for (Index& bytes : narrow.bucket_bytes) bytes *= 2;
    CHECK(narrow.bucket_bytes == wide.bucket_bytes);
    CHECK(narrow.total.bytes < wide.total.bytes * 103 / 100);
  }
}

TEST_CASE("modelled on H100s, exposed communication is under 2% of a step on 8 and under 5% on 64") {
  const std::pair<Model, Precision> workloads[] = {
      {resnet50(), Precision::tf32}, {resnet50(), Precision::bf16}, {transformer(), Precision::bf16}};
  for (const auto& [model, precision] : workloads) {
    const Program program = build_program(full_spec(model, precision));
    CAPTURE(model.name, name_of(precision));
    CHECK(model_step(program, h100(precision), {8, 370e9}).exposed_share() < 0.02);
    CHECK(model_step(program, h100(precision), {64, 8 * 46e9}).exposed_share() < 0.05);
    CHECK(model_step(program, h100(precision), {64, 3e9}).exposed_share() > 0.5);  // one 25G adapter hides nothing
  }
}

TEST_CASE("the model of a step agrees with one that is worked by hand") {
  const Tensor billion_bytes{0, DType::f32, 250'000'000};
  const Op pass = RandomUniform{.out = billion_bytes};
  const Program program{.step = {{Lane::compute, pass},
                                 {Lane::compute, Signal{0}},
                                 {Lane::communication, Await{0}},
                                 {Lane::communication, all_reduce_of(billion_bytes)},
                                 {Lane::compute, pass},
                                 {Lane::communication, Signal{1}},
                                 {Lane::compute, Await{1}}},
                        .event_count = 2};
  // Each pass takes 1 s. Four GPUs each send 1.5 GB in 3 s, of which the second pass hides one.
  const ModelledStep step = model_step(program, {.bytes_per_second = 1e9}, {4, 0.5e9});
  CHECK(step.alone_seconds == 2);
  CHECK(step.exposed_seconds() == Approx(2).epsilon(1e-4));
  CHECK(Cluster{16, 1e9}.seconds_of({}) == Approx((6.6 + 28 * 0.6 + 2 * 2.7) * 1e-6));
  CHECK(Cluster{4, 0.5e9}.seconds_of({CollectiveOp::Kind::all_gather, {}, billion_bytes}) == Approx(1.5).epsilon(1e-4));
}

TEST_CASE("llama has no pass for a sum or to transpose an activation, one for SwiGLU, and no fp32 logits") {
  for (const Precision precision : {Precision::bf16, Precision::fp8}) {
    const Program program = build_program(sharded(full_spec(llama(), precision), 8));
    Kinds kinds = kinds_of(count_cost(program));
    for (const char* kind : {"cast to FP8", "transpose FP8 weights", "copy"})
      CHECK(kinds.erase(kind) == (precision == Precision::fp8 ? 1 : 0));
    CHECK(kinds == Kinds{"random data", "embedding", "RMSNorm", "RMSNorm, backward", "matmul", "RoPE", "attention",
                         "attention, backward", "SwiGLU", "SwiGLU, backward", "cross-entropy", "optimiser",
                         "step state"});
    CHECK(ops_of<SwiGlu>(program).size() == 32);
    CHECK(ops_of<Matmul>(program).size() == std::size_t{3} * (4 * 32 + 1));
    CHECK(ops_of<RandomUniform>(program).empty());
    const CrossEntropy loss = ops_of<CrossEntropy>(program).at(0);
    CHECK((loss.logits.type == DType::bf16 && loss.dlogits.type == DType::bf16));
  }
}

TEST_CASE("in FP8, llama casts only weights and attention's result in passes of their own") {
  const Program program = build_program(sharded(full_spec(llama(), Precision::fp8), 8));
  CHECK(std::ranges::count(ops_of<Matmul>(program), Precision::fp8, &Matmul::precision) == Index{3} * 4 * 32);
  const auto is_of_weights = [&](const Quantise& op) {
    return op.cast.scale.buffer == program.graph.fp8_weight_scales.buffer;
  };
  CHECK(std::ranges::count_if(ops_of<Quantise>(program), std::not_fn(is_of_weights)) == 32);
  for (const SwiGluBackward& gate : ops_of<SwiGluBackward>(program)) CHECK((gate.cast && !gate.dx));
}

TEST_CASE("in FP8, llama's step gathers under 16 GiB, and its ranks between them cast each weight once") {
  constexpr int shards = 8;
  constexpr Index layer_weights = Index{4096} * (6144 + 4096 + 3 * 14'336);
  Index cast_weights = 0;
  for (int own = 0; own < shards; ++own) {
    const Program program = build_program(sharded(full_spec(llama(), Precision::fp8), shards, own));
    CHECK(count_cost(program).gathered_bytes < Index{16} << 30);
    CHECK(ops_of<Transpose>(program).size() == std::size_t{4} * 32);
    CHECK(ops_of<Convert>(program).at(0).to.bytes() == Index{4} * 32 * sizeof(Fp8Scale));
    for (const Quantise& op : ops_of<Quantise>(program)) {
      if (op.cast.scale.buffer == program.graph.fp8_weight_scales.buffer) cast_weights += op.x.count;
    }
  }
  CHECK(cast_weights == 32 * layer_weights);
}

TEST_CASE("modelled on H100s, llama's exposed communication is under 3% of a step on 8 and under 8% on 64") {
  const auto exposed = [](int gpus, double bus_bytes_per_second) {
    const Program program = build_program(sharded(full_spec(llama(), Precision::bf16), gpus));
    return model_step(program, h100(Precision::bf16), {gpus, bus_bytes_per_second}).exposed_share();
  };
  CHECK(exposed(8, 370e9) < 0.03);
  CHECK(exposed(64, 8 * 46e9) < 0.08);
  CHECK(exposed(64, 46e9) > 0.5);  // with one adapter for each host
}
