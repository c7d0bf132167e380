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

std::vector<FinishedParameter> in_finishing_order(const Graph& graph) {
  const std::vector<Lifetime> lifetimes = lifetimes_of(graph);
  std::vector<FinishedParameter> order;
  order.reserve(graph.parameters.size());
  for (const Parameter& parameter : graph.parameters) {
    // The update overwrites the weights, so it must also wait for the last op that reads them.
    order.push_back({&parameter, std::max(lifetimes[parameter.written_gradient.buffer].last_op,
                                          lifetimes[parameter.working.buffer].last_op)});
  }
  std::ranges::stable_sort(order, {}, &FinishedParameter::last_op);
  return order;
}

/// Nothing hides the last bucket's all-reduce, so it is the smallest, and they double towards the first.
std::vector<std::span<FinishedParameter>> cut_into_buckets(std::span<FinishedParameter> order, Index total_count) {
  std::vector<std::span<FinishedParameter>> buckets;
  Index limit = std::min(total_count, largest_bucket_count) / 16;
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

}  // namespace

void ParameterLayout::add_flat_buffers(Graph& graph, Optimiser optimiser, Index count) {
  weights = graph.add_tensor(DType::f32, count, true);
  reduced = gradients = graph.add_tensor(DType::f32, count, true);
  velocity = graph.add_tensor(DType::f32, count, true);
  if (optimiser == Optimiser::adamw) variance = graph.add_tensor(DType::f32, count, true);
  if (const DType type = storage_type(graph.precision); type != DType::f32)
    narrow_weights = graph.add_tensor(type, count, true);
  shares.resize(graph.parameters.size());
}

Op ParameterLayout::update(const Graph& graph, float learning_rate, Index first, Index count) const {
  const auto part = [&](const Tensor& flat) { return flat.slice(first, count); };
  if (!variance)
    return Sgd{learning_rate, graph.state, part(reduced), part(velocity), part(weights), part(narrow_weights)};
  return AdamW{learning_rate,  graph.state,   part(reduced),       part(velocity),
               part(variance), part(weights), part(narrow_weights)};
}

ParameterLayout lay_out_parameters(Graph& graph, Optimiser optimiser, DType bucket_type) {
  std::vector<FinishedParameter> order = in_finishing_order(graph);
  Index total = 0;
  for (const FinishedParameter& finished : order) total += finished.count();

  ParameterLayout layout;
  const DType narrow_type = storage_type(graph.precision);
  layout.add_flat_buffers(graph, optimiser, total);
  if (std::ranges::any_of(order, &FinishedParameter::narrow)) {
    layout.narrow_gradients = graph.add_tensor(narrow_type, total, true);
  }

  if (bucket_type != DType::f32) {
    const bool written_so = layout.narrow_gradients && narrow_type == bucket_type;
    layout.reduced = written_so ? layout.narrow_gradients : graph.add_tensor(bucket_type, total, true);
  }

  Index next = 0;
  const auto place = [&](const Tensor& tensor, const Tensor& wide, const Tensor& narrow) {
    layout.views[tensor.buffer] = {(tensor.type == DType::f32 ? wide : narrow).buffer, next * size_of(tensor.type)};
  };
  for (const std::span<FinishedParameter> members : cut_into_buckets(order, total)) {
    Bucket bucket{.first = next, .last_op = members.back().last_op};
    std::stable_partition(members.begin(), members.end(),
                          std::mem_fn(&FinishedParameter::narrow));  // so that one pass converts them all
    for (const FinishedParameter& member : members) {
      const Parameter& parameter = *member.parameter;
      for (const Tensor& tensor : {parameter.master, parameter.working}) {
        place(tensor, layout.weights, layout.narrow_weights);
      }
      for (const Tensor& tensor : {parameter.gradient, parameter.written_gradient}) {
        place(tensor, layout.gradients, layout.narrow_gradients);
      }
      layout.shares[&parameter - graph.parameters.data()] = {0, parameter.master.count, next};
      next += member.count();
      if (member.narrow()) bucket.narrow_count += member.count();
    }
    bucket.count = next - bucket.first;
    layout.buckets.push_back(bucket);
  }
  return layout;
}

}  // namespace gpuaccept::models
