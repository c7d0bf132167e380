#include "models/plan/program.hpp"

#include <algorithm>
#include <stdexcept>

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
    const auto& [first_in_part, count, place] = layout.shares[number];
    // A checked step gives every rank the same experts, so that their gradients can be compared.
    const Index part = parameter.is_divided() && !spec.checked ? spec.experts.own_part : 0;
    const Index first = part * parameter.master.count + first_in_part;
    for (const Tensor& flat : {layout.weights, parameter.of_norm ? Tensor{} : layout.narrow_weights}) {
      if (!flat || count == 0) continue;
      program.reset.emplace_back(RandomUniform{flat.slice(place, count), state, random_bits(seed, number), centre,
                                               radius, padded_channels, first});
    }
  }
}

/// Gives every parameter its place, and writes the passes.
ParameterLayout lay_out_and_schedule(Program& program, const ProgramSpec& spec) {
  std::optional<Shards> shards;
  if (spec.shards.parts > 1) shards.emplace(program, spec);
  ParameterLayout layout = lay_out_parameters(program.graph, spec, shards ? shards->own_count() : 0);
  if (shards) shards->place(layout);
  for (int pass = 0; pass < spec.passes; ++pass) {
    Schedule schedule(program, {pass, spec.passes});
    if (shards) shards->add_to(schedule, layout);
    schedule_buckets(schedule, program.graph, layout, spec.learning_rate);
    schedule.write();
  }
  return layout;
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

std::set<RankGroup> ProgramSpec::smaller_groups() const {
  std::set<RankGroup> groups;
  for (const Division& division : {shards, experts}) {
    if (const auto replicas = division.replica_group()) groups.insert({division.group(), *replicas});
  }
  return groups;
}

Index Program::parameter_count() const {
  Index count = 0;
  for (const Parameter& parameter : graph.parameters) count += parameter.learnable_count();
  return count;
}

Index Program::model_flops() const {
  Index flops = -graph.spare_flops;
  for (const Op& op : graph.ops) flops += traits_of(op).flops;
  return passes * flops;
}

Tensor Program::applied_gradient(const Parameter& parameter) const {
  const Share& share = shares.at(&parameter - graph.parameters.data());
  return gradients.slice(share.place, share.count);
}

void Program::hand_over(Lane from, Lane to) {
  step.push_back({from, Signal{event_count}});
  step.push_back({to, Await{event_count++}});
}

Program build_program(const ProgramSpec& spec) {
  if (spec.checked && spec.passes > 1) throw std::logic_error("a checked step has one pass");
  Builder builder(spec.precision, spec.fused_attention, {spec.recompute, spec.experts.parts, spec.experts.group()});
  spec.model.define(builder, spec.shape);
  builder.differentiate();

  Program program{.graph = std::move(builder.graph()), .passes = spec.passes};
  const ParameterLayout layout = lay_out_and_schedule(program, spec);
  program.step.push_back({Lane::compute, NextBatch{program.graph.state}});
  program.shares = layout.shares;
  program.weights = layout.weights;
  program.gradients = layout.reduced;
  program.replicated_count = layout.first_expert;
  program.expert_weights = layout.weights.slice(layout.first_expert, layout.first_shard - layout.first_expert);
  program.rendezvous = program.graph.add_tensor(DType::f32, 1, true);
  if (spec.reserve_workspace) {
    program.workspace = program.graph.add_tensor(DType::u8, workspace_bytes_for(program.graph), true);
  }
  add_reset_ops(program, layout, spec);
  if (spec.can_glitch) add_glitch(program);
  if (spec.checked) {
    add_step_checks(program, spec);
    add_reset_checks(program, layout.narrow_weights);
  }

  MemoryPlan memory = plan_memory(program.graph, layout.views);
  program.buffer_offsets = std::move(memory.offsets);
  program.arena_bytes = memory.bytes;
  return program;
}

}  // namespace gpuaccept::models
