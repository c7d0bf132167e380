#include "models/plan/program.hpp"

#include <algorithm>

#include "models/plan/buckets.hpp"
#include "models/plan/memory_plan.hpp"

namespace gpuaccept::models {
namespace {

std::vector<Op> reset_ops(const Graph& graph, const ParameterLayout& layout, std::uint64_t seed) {
  std::vector<Op> ops{RandomUniform{.out = layout.velocity}};
  std::uint64_t number = 0;
  for (const Parameter& parameter : graph.parameters) {
    const InitialValues& initial = parameter.initial;
    RandomUniform fill{parameter.master,       {}, random_bits(seed, number++), initial.centre, initial.radius,
                       initial.padded_channels};
    ops.emplace_back(fill);
    if (parameter.working.buffer != parameter.master.buffer) {
      fill.out = parameter.working;
      ops.emplace_back(fill);
    }
  }
  return ops;
}

/// Backward stays on the compute lane. As it finishes each bucket, the other lane reduces and updates that bucket.
void schedule_step(Program& program, const ParameterLayout& layout, float learning_rate) {
  const auto hand_over = [&](Lane from, Lane to) {
    program.step.push_back({from, Signal{program.event_count}});
    program.step.push_back({to, Await{program.event_count++}});
  };
  const auto update = [&](const Bucket& bucket) {
    const auto part = [&](const Tensor& flat) { return flat.slice(bucket.first, bucket.count); };
    const auto convert = [&](const Tensor& written, Index first, Index count) {
      if (count == 0 || written.buffer == layout.reduced.buffer) return;
      program.step.push_back(
          {Lane::communication, Convert{written.slice(first, count), layout.reduced.slice(first, count)}});
    };
    hand_over(Lane::compute, Lane::communication);
    convert(layout.narrow_gradients, bucket.first, bucket.narrow_count);
    convert(layout.gradients, bucket.first + bucket.narrow_count, bucket.count - bucket.narrow_count);
    program.step.push_back({Lane::communication, AllReduce{part(layout.reduced)}});
    program.step.push_back(
        {Lane::communication, Sgd{learning_rate, program.graph.state, part(layout.reduced), part(layout.velocity),
                                  part(layout.weights), part(layout.narrow_weights)}});
  };

  auto bucket = layout.buckets.begin();
  for (std::size_t op = 0; op < program.graph.ops.size(); ++op) {
    program.step.push_back({Lane::compute, program.graph.ops[op]});
    for (; bucket != layout.buckets.end() && bucket->last_op == op; ++bucket) update(*bucket);
  }
  hand_over(Lane::communication, Lane::compute);
  program.step.push_back({Lane::compute, NextBatch{program.graph.state}});
}

/// cuDNN's scratch memory grows with the tensors, and cuBLASLt asks for 32 MiB on Hopper. Fixing the amount here, and
/// using only algorithms that fit it, makes a run's memory known without a device.
Index workspace_bytes_for(const Graph& graph) {
  Index largest = 0;
  for (const Buffer& buffer : graph.buffers) {
    if (!buffer.persistent) largest = std::max(largest, buffer.bytes);
  }
  return (Index{32} << 20) + 2 * largest;
}

}  // namespace

Index Program::parameter_count() const {
  Index count = 0;
  for (const Parameter& parameter : graph.parameters) count += parameter.learnable_count();
  return count;
}

Tensor Program::applied_gradient(const Parameter& parameter) const {
  const Index offset_bytes = buffer_offsets[parameter.master.buffer] - buffer_offsets[weights.buffer];
  return gradients.slice(offset_bytes / size_of(weights.type), parameter.master.count);
}

Program build_program(const ProgramSpec& spec) {
  Builder builder(spec.precision, spec.fused_attention);
  spec.model.define(builder, spec.shape);
  builder.differentiate();

  Program program{.graph = std::move(builder.graph())};
  const ParameterLayout layout = lay_out_parameters(program.graph, spec.bucket_type);
  program.weights = layout.weights;
  program.gradients = layout.reduced;
  program.rendezvous = program.graph.add_tensor(DType::f32, 1, true);
  if (spec.reserve_workspace) {
    program.workspace = program.graph.add_tensor(DType::u8, workspace_bytes_for(program.graph), true);
  }
  program.reset = reset_ops(program.graph, layout, spec.seed);
  schedule_step(program, layout, spec.learning_rate);

  MemoryPlan memory = plan_memory(program.graph, layout.views);
  program.buffer_offsets = std::move(memory.offsets);
  program.arena_bytes = memory.bytes;
  return program;
}

}  // namespace gpuaccept::models
