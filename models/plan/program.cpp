#include "models/plan/program.hpp"

#include <algorithm>

#include "models/plan/buckets.hpp"
#include "models/plan/checked_step.hpp"
#include "models/plan/memory_plan.hpp"
#include "models/plan/shards.hpp"

namespace gpuaccept::models {
namespace {

void add_reset_ops(Program& program, const ParameterLayout& layout, const ProgramSpec& spec) {
  const std::uint64_t seed = spec.checked ? 0 : spec.seed;
  const Tensor state = spec.checked ? program.graph.state : Tensor{};
  for (const Tensor& history : {layout.velocity, layout.variance}) {
    if (history) program.reset.emplace_back(RandomUniform{.out = history});
  }
  for (std::size_t number = 0; number < layout.shares.size(); ++number) {
    const Parameter& parameter = program.graph.parameters[number];
    const auto& [centre, radius, padded_channels] = parameter.initial;
    const auto& [first, count, place] = layout.shares[number];
    for (const Tensor& flat : {layout.weights, parameter.of_norm ? Tensor{} : layout.narrow_weights}) {
      if (!flat || count == 0) continue;
      program.reset.emplace_back(RandomUniform{flat.slice(place, count), state, random_bits(seed, number), centre,
                                               radius, padded_channels, first});
    }
  }
}

/// Backward stays on the compute lane. As it finishes each bucket, the other lane reduces and updates that bucket.
void schedule_step(Program& program, const ParameterLayout& layout, float learning_rate) {
  const auto update = [&](const Bucket& bucket) {
    const auto convert = [&](const Tensor& written, Index first, Index count) {
      if (count == 0 || written.buffer == layout.reduced.buffer) return;
      program.step.push_back(
          {Lane::communication, Convert{written.slice(first, count), layout.reduced.slice(first, count)}});
    };
    program.hand_over(Lane::compute, Lane::communication);
    convert(layout.narrow_gradients, bucket.first, bucket.narrow_count);
    convert(layout.gradients, bucket.first + bucket.narrow_count, bucket.count - bucket.narrow_count);
    program.step.push_back({Lane::communication, all_reduce_of(layout.reduced.slice(bucket.first, bucket.count))});
    program.step.push_back(
        {Lane::communication, layout.update(program.graph, learning_rate, bucket.first, bucket.count)});
  };

  auto bucket = layout.buckets.begin();
  for (std::size_t op = 0; op < program.graph.ops.size(); ++op) {
    program.step.push_back({Lane::compute, program.graph.ops[op]});
    for (; bucket != layout.buckets.end() && bucket->last_op == op; ++bucket) update(*bucket);
  }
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
  const Share& share = shares.at(&parameter - graph.parameters.data());
  return gradients.slice(share.place, share.count);
}

void Program::hand_over(Lane from, Lane to) {
  step.push_back({from, Signal{event_count}});
  step.push_back({to, Await{event_count++}});
}

OpTraits traits_of(const CollectiveOp& op) {
  constexpr std::string_view kinds[] = {"all-reduce", "all-gather", "reduce-scatter", "all-reduce of maxima"};
  return {kinds[static_cast<int>(op.kind)], {op.from}, {op.to}};
}

Program build_program(const ProgramSpec& spec) {
  Builder builder(spec.precision, spec.fused_attention);
  spec.model.define(builder, spec.shape);
  builder.differentiate();

  Program program{.graph = std::move(builder.graph())};
  ParameterLayout layout;
  if (spec.shards > 1) {
    layout = shard_and_schedule(program, spec);
  } else {
    layout = lay_out_parameters(program.graph, spec.model.optimiser, spec.bucket_type);
    program.replicated_count = layout.weights.count;
    schedule_step(program, layout, spec.learning_rate);
  }
  program.hand_over(Lane::communication, Lane::compute);
  program.step.push_back({Lane::compute, NextBatch{program.graph.state}});
  program.shares = layout.shares;
  program.weights = layout.weights;
  program.gradients = layout.reduced;
  program.rendezvous = program.graph.add_tensor(DType::f32, 1, true);
  if (spec.reserve_workspace) {
    program.workspace = program.graph.add_tensor(DType::u8, workspace_bytes_for(program.graph), true);
  }
  add_reset_ops(program, layout, spec);
  if (spec.can_glitch) add_glitch(program);
  if (spec.checked) {
    add_step_checks(program, spec.own_shard);
    add_reset_checks(program, layout.narrow_weights);
  }

  MemoryPlan memory = plan_memory(program.graph, layout.views);
  program.buffer_offsets = std::move(memory.offsets);
  program.arena_bytes = memory.bytes;
  return program;
}

}  // namespace gpuaccept::models
