#include "models/plan/buckets.hpp"

#include <algorithm>
#include <span>

#include "models/plan/memory_plan.hpp"

namespace gpuaccept::models {
namespace {

/// 25 MiB of fp32, which is enough to run a link near its rate.
constexpr Index largest_bucket_count = (Index{25} << 20) / 4;

struct FinishedParameter {
  const Parameter* parameter;
  std::size_t last_op;

  Index count() const { return round_up(parameter->master.count, parameter_alignment); }
  bool narrow() const { return parameter->written_gradient.type != DType::f32; }
};

/// Of those that are not sharded: the divided ones, or the others.
std::vector<FinishedParameter> whole_parameters(const Graph& graph, const ProgramSpec& spec, bool divided) {
  const std::vector<Lifetime> lifetimes = lifetimes_of(graph);
  std::vector<FinishedParameter> found;
  for (const Parameter& parameter : graph.parameters) {
    if (is_sharded(parameter, spec) || parameter.is_divided() != divided) continue;
    // The update overwrites the weights, so it must also wait for the last op that reads them.
    found.push_back({&parameter, std::max(lifetimes[parameter.written_gradient.buffer].last_op,
                                          lifetimes[parameter.working.buffer].last_op)});
  }
  return found;
}

Index count_of(std::span<const FinishedParameter> parameters) {
  Index total = 0;
  for (const FinishedParameter& finished : parameters) total += finished.count();
  return total;
}

/// Nothing hides the last bucket's all-reduce, so it is the smallest, and they double towards the first.
std::vector<std::span<FinishedParameter>> cut_into_buckets(std::span<FinishedParameter> order) {
  std::ranges::stable_sort(order, {}, &FinishedParameter::last_op);
  std::vector<std::span<FinishedParameter>> buckets;
  Index limit = std::min(count_of(order), largest_bucket_count) / 16;
  while (!order.empty()) {
    std::size_t taken = 1;
    Index count = order.back().count();
    while (taken < order.size() && count + order[order.size() - 1 - taken].count() <= limit) {
      count += order[order.size() - ++taken].count();
    }
    // A few biases alone would cost a whole all-reduce's latency: they go with the large parameter that follows.
    if (taken < order.size() && count < limit / 4 && !buckets.empty()) ++taken;
    buckets.insert(buckets.begin(), order.last(taken));
    order = order.first(order.size() - taken);
    limit = std::min(2 * limit, largest_bucket_count);
  }
  return buckets;
}

void add_flat_buffers(ParameterLayout& layout, Graph& graph, const ProgramSpec& spec, Index count) {
  const auto flat = [&](DType type) { return graph.add_tensor(type, count, true); };
  const DType narrow_type = storage_type(graph.precision);
  const bool reduces_fp32 = spec.bucket_type == DType::f32;
  layout.weights = flat(DType::f32);
  // A shard's gradients arrive in the type in which they are reduced.
  layout.gradients = graph.add_tensor(DType::f32, reduces_fp32 ? count : layout.first_shard, true);
  layout.velocity = flat(DType::f32);
  if (spec.model.optimiser == Optimiser::adamw) layout.variance = flat(DType::f32);
  if (narrow_type != DType::f32) layout.narrow_weights = flat(narrow_type);
  const auto is_written_narrow = [](const Parameter& each) { return each.written_gradient.type != DType::f32; };
  if (std::ranges::any_of(graph.parameters, is_written_narrow)) layout.narrow_gradients = flat(narrow_type);
  if (reduces_fp32) {
    layout.reduced = layout.gradients;
  } else {
    const bool written_so = layout.narrow_gradients && narrow_type == spec.bucket_type;
    layout.reduced = written_so ? layout.narrow_gradients : flat(spec.bucket_type);
  }
  if (spec.passes > 1) layout.accumulated = flat(DType::f32);
}

/// Places the members after the layout's last bucket.
void add_bucket(ParameterLayout& layout, const Graph& graph, std::span<FinishedParameter> members,
                const std::optional<RankGroup>& group, bool lends) {
  Index next = layout.buckets.empty() ? 0 : layout.buckets.back().first + layout.buckets.back().count;
  const auto place = [&](const Tensor& tensor, const Tensor& wide, const Tensor& narrow) {
    layout.views[tensor.buffer] = {(tensor.type == DType::f32 ? wide : narrow).buffer, next * size_of(tensor.type)};
  };
  Bucket bucket{.first = next, .count = count_of(members), .group = group};
  std::ranges::stable_partition(members, &FinishedParameter::narrow);  // so that one pass converts them all
  for (const FinishedParameter& member : members) {
    const Parameter& parameter = *member.parameter;
    for (const Tensor& tensor : {parameter.master, parameter.working})
      place(tensor, layout.weights, layout.narrow_weights);
    for (const Tensor& tensor : {parameter.gradient, parameter.written_gradient})
      place(tensor, layout.gradients, layout.narrow_gradients);
    layout.views[parameter.gradient.buffer].lends = lends;
    layout.shares[&parameter - graph.parameters.data()] = {0, parameter.master.count, next};
    next += member.count();
    if (member.narrow()) bucket.narrow_count += member.count();
    bucket.last_op = std::max(bucket.last_op, member.last_op);
  }
  layout.buckets.push_back(bucket);
}

}  // namespace

Op ParameterLayout::update(const Graph& graph, float learning_rate, Index first, Index count) const {
  const auto part = [&](const Tensor& flat) { return flat.slice(first, count); };
  if (!variance)
    return Sgd{learning_rate, graph.state, part(reduced), part(velocity), part(weights), part(narrow_weights)};
  return AdamW{learning_rate,  graph.state,   part(reduced),       part(velocity),
               part(variance), part(weights), part(narrow_weights)};
}

std::optional<Op> ParameterLayout::accumulate(const Pass& pass, const Tensor& of_pass, Index first) const {
  const bool is_in_place = pass.count == 1 && of_pass.buffer == reduced.buffer;
  if (of_pass.count == 0 || is_in_place) return std::nullopt;
  const Tensor earlier = accumulated.slice(first, of_pass.count);
  return Convert{of_pass, pass.is_last() ? reduced.slice(first, of_pass.count) : earlier,
                 pass.is_first() ? Tensor{} : earlier};
}

bool is_sharded(const Parameter& parameter, const ProgramSpec& spec) {
  return spec.shards.parts > 1 && !parameter.is_replicated() && !parameter.is_divided();
}

ParameterLayout lay_out_parameters(Graph& graph, const ProgramSpec& spec, Index shard_count) {
  std::vector<FinishedParameter> common = whole_parameters(graph, spec, false);
  std::vector<FinishedParameter> experts = whole_parameters(graph, spec, true);
  ParameterLayout layout{.first_expert = count_of(common), .first_shard = count_of(common) + count_of(experts)};
  layout.shares.resize(graph.parameters.size());
  add_flat_buffers(layout, graph, spec, layout.first_shard + shard_count);

  if (spec.shards.parts == 1) {
    for (const std::span<FinishedParameter> members : cut_into_buckets(common))
      add_bucket(layout, graph, members, RankGroup{}, true);
  } else if (!common.empty()) {
    add_bucket(layout, graph, common, RankGroup{}, false);  // the few that are too small to shard
  }
  for (const std::span<FinishedParameter> members : cut_into_buckets(experts))
    add_bucket(layout, graph, members, spec.experts.replica_group(), true);
  return layout;
}

void schedule_buckets(Schedule& schedule, const Graph& graph, const ParameterLayout& layout, float learning_rate) {
  for (const Bucket& bucket : layout.buckets) {
    const std::size_t place = bucket.last_op + 1;
    const auto accumulate = [&](const Tensor& written, Index first, Index count) {
      if (const auto sum = layout.accumulate(schedule.pass(), written.slice(first, count), first))
        schedule.start(place, *sum);
    };
    accumulate(layout.narrow_gradients, bucket.first, bucket.narrow_count);
    accumulate(layout.gradients, bucket.first + bucket.narrow_count, bucket.count - bucket.narrow_count);
    if (!schedule.pass().is_last()) continue;
    if (bucket.group)
      schedule.start(place, all_reduce_of(layout.reduced.slice(bucket.first, bucket.count), *bucket.group));
    schedule.start(place, layout.update(graph, learning_rate, bucket.first, bucket.count));
  }
}

}  // namespace gpuaccept::models
