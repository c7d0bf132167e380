#include "models/plan/shards.hpp"

#include <set>
#include <stdexcept>

#include "models/plan/fp8_shards.hpp"

namespace gpuaccept::models {

Shards::Shards(Program& program, const ProgramSpec& spec)
    : program_(program), graph_(program.graph), spec_(spec), fp8_scales_(remove_weight_casts(graph_)) {
  const std::vector<Lifetime> lifetimes = lifetimes_of(graph_);
  std::string last_name;
  for (const Parameter& parameter : graph_.parameters) {
    if (!is_sharded(parameter, spec)) continue;
    const std::string name = parameter.name.substr(0, parameter.name.find('.'));
    if (std::exchange(last_name, name) != name) layers_.emplace_back();
    Layer& layer = layers_.back();
    layer.members.emplace_back(&parameter, layer.count);
    if (parameter.working.type != layer.type())
      throw std::logic_error("a sharded layer multiplies all in FP8, or not at all");
    layer.count += round_up(parameter.master.count, parameter_alignment);
    if (parameter.written_gradient.type != DType::f32)
      throw std::logic_error("a sharded layer's gradients are written in fp32");
    const Lifetime written = lifetimes[parameter.gradient.buffer];
    layer.gradients = {
        std::min(layer.gradients.first_op, written.first_op),
        std::max({layer.gradients.last_op, written.last_op, lifetimes[parameter.working.buffer].last_op})};
  }
  for (Layer& layer : layers_) layer.count = round_up(layer.count, spec.shards.parts * shard_alignment);
}

Index Shards::own_count() const {
  Index total = 0;
  for (const Layer& layer : layers_) total += shard_count(layer);
  return total;
}

void Shards::place(ParameterLayout& layout) {
  add_slots();
  Index next = layout.first_shard;
  for (std::size_t number = 0; number < layers_.size(); ++number) {
    Layer& layer = layers_[number];
    layer.place = std::exchange(next, next + shard_count(layer));
    layer.weight_slot = weight_slots_.at({layer.type(), number % slots});
    place_members(layer, gradient_slots_[number % slots], layout);
    const Tensor& flat = layer.type() == DType::f32 ? layout.weights : layout.narrow_weights;
    const Tensor own =
        layer.type() == DType::e4m3 ? cast_shard(layer, layout) : flat.slice(layer.place, shard_count(layer));
    program_.gathers.push_back(
        {CollectiveOp::Kind::all_gather, own, layer.weight_slot.slice(0, layer.count), spec_.shards.group()});
  }
  plan_reset(layout);
}

// Each is as large as its largest layer.
void Shards::add_slots() {
  std::map<std::pair<DType, std::size_t>, Index> most_weights;
  std::array<Index, slots> most_gradients{};
  for (std::size_t number = 0; number < layers_.size(); ++number) {
    const Layer& layer = layers_[number];
    for (Index* most : {&most_weights[{layer.type(), number % slots}], &most_gradients[number % slots]})
      *most = std::max(*most, layer.count);
  }
  for (const auto& [key, count] : most_weights) weight_slots_[key] = graph_.add_tensor(key.first, count, true);
  for (std::size_t slot = 0; slot < slots; ++slot)
    gradient_slots_[slot] = graph_.add_tensor(DType::f32, most_gradients[slot], true);
  // One of each will do, since only the communication lane uses them.
  const Index largest = std::ranges::max(most_gradients);
  if (spec_.bucket_type != DType::f32) departures_ = graph_.add_tensor(spec_.bucket_type, largest, true);
  if (spec_.passes > 1) arrivals_ = graph_.add_tensor(spec_.bucket_type, largest / spec_.shards.parts, true);
  if (graph_.fp8_weight_scales) agreed_scales_ = add_copy_of_weight_scales(graph_);
}

void Shards::place_members(const Layer& layer, const Tensor& gradients, ParameterLayout& layout) {
  const Index own_first = spec_.shards.own_part * shard_count(layer);
  for (const auto& [parameter, place] : layer.members) {
    graph_.buffers[parameter->master.buffer].bytes = 0;  // no rank has all of it, unless it is also `working`
    layout.views[parameter->working.buffer] = {layer.weight_slot.buffer, place * size_of(layer.type())};
    layout.views[parameter->gradient.buffer] = {gradients.buffer, place * size_of(gradients.type)};
    const Index first = std::max(place, own_first);
    const Index end = std::min(place + parameter->master.count, own_first + shard_count(layer));
    if (first < end)
      layout.shares[number_of(parameter)] = {first - place, end - first, layer.place + first - own_first};
  }
}

// Returns this rank's shard in FP8. Its padding is never written, and stays zero.
Tensor Shards::cast_shard(Layer& layer, const ParameterLayout& layout) {
  const Tensor shard = graph_.add_tensor(DType::e4m3, shard_count(layer), true);
  for (const auto& member : layer.members) {
    const Share& own = layout.shares[number_of(member.first)];
    if (own.count == 0) continue;
    layer.casts.push_back(cast_of_run(layout.narrow_weights.slice(own.place, own.count),
                                      shard.slice(own.place - layer.place, own.count),
                                      fp8_scales_.at(member.first->working.buffer)));
  }
  return shard;
}

void Shards::plan_reset(const ParameterLayout& layout) {
  std::vector<Op>& reset = program_.reset;
  for (const Tensor& padded : {layout.weights, layout.narrow_weights}) {
    if (padded) reset.emplace_back(RandomUniform{.out = padded});
  }
  // A step without its collectives works on these, so it is as much work and draws as much power as one with them.
  const float radius = layers_.back().members.front().first->initial.radius;
  const auto fill = [&](const Tensor& unfilled) {
    reset.emplace_back(RandomUniform{.out = unfilled, .key = reset.size(), .radius = radius});
  };
  for (const auto& [key, slot] : weight_slots_) {
    if (slot.type == DType::e4m3) {
      std::ranges::move(random_fp8_weights(graph_, slot, radius, gradient_slots_[key.second]),
                        std::back_inserter(reset));
    } else {
      fill(slot);
    }
  }
  fill(arrivals_ ? arrivals_ : layout.reduced.from(layout.first_shard));
}

void Shards::add_to(Schedule& schedule, const ParameterLayout& layout) const {
  add_gathers(schedule);
  for (std::size_t number = 0; number < layers_.size(); ++number) add_reduction(schedule, number, layout);
  // Every pass gathers the bytes that the first one cast, so their scales must last until the end of the step.
  if (!agreed_scales_ || !schedule.pass().is_last()) return;
  const std::size_t last_reader = lifetimes_of(graph_)[graph_.fp8_weight_scales.buffer].last_op;
  for (const Op& op : agree_on_weight_scales(graph_.fp8_weight_scales, agreed_scales_, spec_.shards.group()))
    schedule.start(last_reader + 1, op);
}

// A layer's gather starts as soon as the layer that had its slot is done.
void Shards::add_gathers(Schedule& schedule) const {
  std::map<int, std::size_t> layer_of_buffer;
  for (std::size_t number = 0; number < layers_.size(); ++number) {
    for (const auto& member : layers_[number].members) layer_of_buffer[member.first->working.buffer] = number;
  }
  std::set<std::size_t> cast_layers;
  // By the buffer of each slot.
  std::map<int, std::optional<std::size_t>> tenants;
  std::map<int, std::size_t> free_from;
  for (std::size_t op = 0; op < graph_.ops.size(); ++op) {
    for (const Tensor& tensor : traits_of(graph_.ops[op]).reads) {
      if (!layer_of_buffer.contains(tensor.buffer)) continue;
      const std::size_t number = layer_of_buffer.at(tensor.buffer);
      const int slot = layers_[number].weight_slot.buffer;
      const std::size_t start = std::exchange(free_from[slot], op + 1);
      if (std::exchange(tenants[slot], number) == number) continue;
      if (schedule.pass().is_first() && cast_layers.insert(number).second) {
        for (const Quantise& cast : layers_[number].casts) schedule.start(start, cast);
      }
      schedule.start(start, program_.gathers[number]);
      schedule.await(start, op);
    }
  }
}

// Every pass reduces its gradients, since no rank has room for whole ones. Replicas of the shards sum theirs only once.
void Shards::add_reduction(Schedule& schedule, std::size_t number, const ParameterLayout& layout) const {
  const Layer& layer = layers_[number];
  const std::size_t place = layer.gradients.last_op + 1;
  const Tensor written = gradient_slots_[number % slots].slice(0, layer.count);
  const Tensor own = layout.reduced.slice(layer.place, shard_count(layer));
  const Tensor sent = departures_ ? departures_.slice(0, layer.count) : written;
  const Tensor received = arrivals_ ? arrivals_.slice(0, own.count) : own;

  clear_padding(schedule, layer, written);
  if (departures_) schedule.start(place, Convert{written, sent});
  schedule.start(place, CollectiveOp{CollectiveOp::Kind::reduce_scatter, sent, received, spec_.shards.group()});
  if (number >= slots) schedule.await(place, layers_[number - slots].gradients.first_op);
  if (const auto sum = layout.accumulate(schedule.pass(), received, layer.place)) schedule.start(place, *sum);
  if (!schedule.pass().is_last()) return;
  if (const auto replicas = spec_.shards.replica_group()) schedule.start(place, all_reduce_of(own, *replicas));
  schedule.start(place, layout.update(graph_, spec_.learning_rate, layer.place, own.count));
}

// Nothing else writes it, and the slot still has another layer's gradients there.
void Shards::clear_padding(Schedule& schedule, const Layer& layer, const Tensor& gradients) {
  for (std::size_t at = 0; at < layer.members.size(); ++at) {
    const auto& [parameter, place] = layer.members[at];
    const Index end = at + 1 < layer.members.size() ? layer.members[at + 1].second : layer.count;
    const Index first = (place + parameter->master.count) / pack_width * pack_width;
    if (first < end)
      schedule.precede(layer.gradients.first_op, RandomUniform{.out = gradients.slice(first, end - first)});
  }
}

}  // namespace gpuaccept::models
