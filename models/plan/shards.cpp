// Fully sharded data parallelism. Layers take turns in two slots for whole weights, and two for whole gradients: while
// one layer computes, the other slots are being gathered into and reduced from. Norms are so small that they are
// replicated, which also leaves the ranks some weights of their own making to compare.
#include "models/plan/shards.hpp"

#include <array>
#include <stdexcept>
#include <utility>

#include "models/plan/memory_plan.hpp"

namespace gpuaccept::models {
namespace {

using Kind = CollectiveOp::Kind;

/// Parameters whose names start alike, laid end to end. They are gathered, reduced and updated together.
struct Layer {
  std::vector<std::pair<const Parameter*, Index>> members;  ///< each with its place in the layer
  Index count = 0;                                          ///< with the padding that makes its shards equal
  Index place = 0;                                          ///< of this rank's shard, in the flat buffers
  Lifetime gradients;                                       ///< until backward has no more use for the layer
};

class ShardedPlan {
 public:
  ShardedPlan(Program& program, const ProgramSpec& spec)
      : program_(program),
        graph_(program.graph),
        spec_(spec),
        launches_(graph_.ops.size() + 1),
        waits_(graph_.ops.size()) {
    if (spec.bucket_type != DType::f32) throw std::logic_error("shards are summed in fp32");
    find_layers();
    place_parameters();
    plan_gathers();
    plan_reductions();
    write_step();
  }

  ParameterLayout layout;

 private:
  static constexpr std::size_t slots = 2;

  void find_layers() {
    const std::vector<Lifetime> lifetimes = lifetimes_of(graph_);
    std::string last_name;
    for (const Parameter& parameter : graph_.parameters) {
      const std::string name = parameter.name.substr(0, parameter.name.find('.'));
      if (!parameter.of_norm && std::exchange(last_name, name) != name) layers_.emplace_back();
      Layer& layer = parameter.of_norm ? norms_ : layers_.back();
      layer.members.emplace_back(&parameter, layer.count);
      layer.count += round_up(parameter.master.count, parameter_alignment);
      if (parameter.written_gradient.type != DType::f32) throw std::logic_error("shards are summed in fp32");
      const Lifetime written = lifetimes[parameter.gradient.buffer];
      layer.gradients = {
          std::min(layer.gradients.first_op, written.first_op),
          std::max({layer.gradients.last_op, written.last_op, lifetimes[parameter.working.buffer].last_op})};
    }
  }

  void place_parameters() {
    Index total = program_.replicated_count = norms_.count;
    std::array<Index, slots> largest{};
    for (std::size_t number = 0; number < layers_.size(); ++number) {
      Layer& layer = layers_[number];
      layer.count = round_up(layer.count, spec_.shards * parameter_alignment);
      layer.place = std::exchange(total, total + layer.count / spec_.shards);
      largest[number % slots] = std::max(largest[number % slots], layer.count);
    }
    layout.add_flat_buffers(graph_, spec_.model.optimiser, total);
    for (std::size_t slot = 0; slot < slots; ++slot) {
      weight_slots_[slot] = graph_.add_tensor(storage_type(graph_.precision), largest[slot], true);
      gradient_slots_[slot] = graph_.add_tensor(DType::f32, largest[slot], true);
    }
    place_members(norms_, layout.weights, layout.gradients, 0, norms_.count);
    for (std::size_t number = 0; number < layers_.size(); ++number) {
      const Index shard = layers_[number].count / spec_.shards;
      place_members(layers_[number], weight_slots_[number % slots], gradient_slots_[number % slots],
                    spec_.own_shard * shard, shard);
      program_.gathers.push_back(
          {Kind::all_gather,
           (layout.narrow_weights ? layout.narrow_weights : layout.weights).slice(layers_[number].place, shard),
           weight_slots_[number % slots].slice(0, layers_[number].count)});
    }
    for (const Tensor& padded : {layout.weights, layout.narrow_weights}) {
      if (padded) program_.reset.emplace_back(RandomUniform{.out = padded});
    }
    // A step without its collectives works on these, so it is as much work and draws as much power as one with them.
    const float radius = layers_.back().members.front().first->initial.radius;
    for (const Tensor& unfilled : {weight_slots_[0], weight_slots_[1], layout.gradients.from(norms_.count)})
      program_.reset.emplace_back(RandomUniform{.out = unfilled, .key = program_.reset.size(), .radius = radius});
  }

  /// This rank keeps `own_count` of the layer's elements, from `own_first` on.
  void place_members(const Layer& layer, const Tensor& weights, const Tensor& gradients, Index own_first,
                     Index own_count) {
    for (const auto& [parameter, place] : layer.members) {
      graph_.buffers[parameter->master.buffer].bytes = 0;  // no rank has all of it, unless it is also `working`
      layout.views[parameter->working.buffer] = {weights.buffer, place * size_of(weights.type)};
      layout.views[parameter->gradient.buffer] = {gradients.buffer, place * size_of(gradients.type)};
      const Index first = std::max(place, own_first);
      const Index end = std::min(place + parameter->master.count, own_first + own_count);
      if (first < end)
        layout.shares[parameter - graph_.parameters.data()] = {first - place, end - first,
                                                               layer.place + first - own_first};
    }
  }

  /// Starts a collective before one op, and holds back a later op until it is done.
  void launch(std::size_t op, const CollectiveOp& collective, std::optional<std::size_t> dependent_op) {
    launches_[op].push_back({Lane::communication, collective});
    if (!dependent_op) return;
    launches_[op].push_back({Lane::communication, Signal{program_.event_count}});
    waits_[*dependent_op].insert(waits_[*dependent_op].begin(), {Lane::compute, Await{program_.event_count++}});
  }

  /// A layer's gather starts as soon as the layer that had its slot is done.
  void plan_gathers() {
    std::map<int, std::size_t> layer_of_buffer;
    for (std::size_t number = 0; number < layers_.size(); ++number) {
      for (const auto& member : layers_[number].members) layer_of_buffer[member.first->working.buffer] = number;
    }
    std::array<std::optional<std::size_t>, slots> tenants;
    std::array<std::size_t, slots> free_from{};
    for (std::size_t op = 0; op < graph_.ops.size(); ++op) {
      for (const Tensor& tensor : traits_of(graph_.ops[op]).reads) {
        const auto found = layer_of_buffer.find(tensor.buffer);
        if (found == layer_of_buffer.end()) continue;
        const std::size_t slot = found->second % slots;
        if (std::exchange(tenants[slot], found->second) != found->second)
          launch(free_from[slot], program_.gathers[found->second], op);
        free_from[slot] = op + 1;
      }
    }
  }

  void plan_reductions() {
    const auto update = [&](const Layer& layer, Index count) {
      launches_[layer.gradients.last_op + 1].push_back(
          {Lane::communication, layout.update(graph_, spec_.learning_rate, layer.place, count)});
    };
    for (std::size_t number = 0; number < layers_.size(); ++number) {
      const Layer& layer = layers_[number];
      const Tensor whole = gradient_slots_[number % slots].slice(0, layer.count);
      const Tensor own = layout.gradients.slice(layer.place, layer.count / spec_.shards);
      launch(layer.gradients.last_op + 1, {Kind::reduce_scatter, whole, own},
             number < slots ? std::nullopt : std::optional(layers_[number - slots].gradients.first_op));
      update(layer, own.count);
      clear_padding(layer, whole);
    }
    if (norms_.count == 0) return;
    launch(norms_.gradients.last_op + 1, all_reduce_of(layout.gradients.slice(0, norms_.count)), std::nullopt);
    update(norms_, norms_.count);
  }

  /// Nothing else writes it, and the slot still has another layer's gradients there.
  void clear_padding(const Layer& layer, const Tensor& gradients) {
    for (std::size_t at = 0; at < layer.members.size(); ++at) {
      const auto& [parameter, place] = layer.members[at];
      const Index end = at + 1 < layer.members.size() ? layer.members[at + 1].second : layer.count;
      const Index first = (place + parameter->master.count) / pack_width * pack_width;
      if (first < end)
        waits_[layer.gradients.first_op].push_back(
            {Lane::compute, RandomUniform{.out = gradients.slice(first, end - first)}});
    }
  }

  void write_step() {
    std::vector<Instruction>& step = program_.step;
    for (std::size_t op = 0; op < launches_.size(); ++op) {
      if (!launches_[op].empty()) program_.hand_over(Lane::compute, Lane::communication);
      step.insert(step.end(), launches_[op].begin(), launches_[op].end());
      if (op == graph_.ops.size()) return;
      step.insert(step.end(), waits_[op].begin(), waits_[op].end());
      step.push_back({Lane::compute, graph_.ops[op]});
    }
  }

  Program& program_;
  Graph& graph_;
  const ProgramSpec& spec_;
  std::vector<Layer> layers_;
  Layer norms_;
  std::array<Tensor, slots> weight_slots_, gradient_slots_;
  /// By the op that they come before: what the communication lane starts, and what the compute lane must do first.
  std::vector<std::vector<Instruction>> launches_, waits_;
};

}  // namespace

ParameterLayout shard_and_schedule(Program& program, const ProgramSpec& spec) {
  return ShardedPlan(program, spec).layout;
}

}  // namespace gpuaccept::models
