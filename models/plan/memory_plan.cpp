#include "models/plan/memory_plan.hpp"

#include <algorithm>
#include <functional>

#include "models/graph/op_traits.hpp"

namespace gpuaccept::models {
namespace {

struct Tenant {
  Index bytes;
  Lifetime life;
};

constexpr Lifetime always_alive{0, std::numeric_limits<std::size_t>::max()};

/// By offset: the gradients that lend their memory, and the rest of their flat buffer. Any other buffer has none.
std::map<Index, Tenant> gradients_inside(int buffer, const Graph& graph, const std::map<int, View>& views,
                                         const std::vector<Lifetime>& lifetimes) {
  std::map<Index, Tenant> tenants;
  if (!graph.buffers[buffer].persistent) return tenants;
  for (const Parameter& parameter : graph.parameters) {
    const auto view = views.find(parameter.gradient.buffer);
    if (view == views.end() || view->second.parent != buffer || !view->second.lends) continue;
    const Index padded_count = round_up(parameter.gradient.count, parameter_alignment);
    Lifetime life = always_alive;  // nothing writes the padding, which must stay zero
    if (padded_count == parameter.gradient.count) life.first_op = lifetimes[parameter.written_gradient.buffer].first_op;
    tenants.emplace(view->second.offset_bytes, Tenant{padded_count * size_of(DType::f32), life});
  }
  if (tenants.empty()) return tenants;
  // The lenders lie end to end.
  const Index first = tenants.begin()->first;
  const Index end = tenants.rbegin()->first + tenants.rbegin()->second.bytes;
  if (first > 0) tenants.emplace(0, Tenant{first, always_alive});
  if (end < graph.buffers[buffer].bytes) tenants.emplace(end, Tenant{graph.buffers[buffer].bytes - end, always_alive});
  return tenants;
}

}  // namespace

std::vector<Lifetime> lifetimes_of(const Graph& graph) {
  std::vector<Lifetime> lifetimes(graph.buffers.size());
  for (std::size_t op = 0; op < graph.ops.size(); ++op) {
    const OpTraits traits = traits_of(graph.ops[op]);
    for (const auto* tensors : {&traits.reads, &traits.writes}) {
      for (const Tensor& tensor : *tensors) {
        Lifetime& lifetime = lifetimes[tensor.buffer];
        lifetime = {std::min(lifetime.first_op, op), op};
      }
    }
  }
  return lifetimes;
}

MemoryPlan plan_memory(const Graph& graph, const std::map<int, View>& views) {
  const std::vector<Lifetime> lifetimes = lifetimes_of(graph);
  const auto size = [&](int buffer) { return round_up(graph.buffers[buffer].bytes, buffer_alignment_bytes); };

  // Largest first, each into the lowest gap that holds it: small buffers then fill what large ones leave.
  std::vector<int> order;
  for (int buffer = 0; buffer < std::ssize(graph.buffers); ++buffer) {
    if (!views.contains(buffer)) order.push_back(buffer);
  }
  std::ranges::stable_sort(order, std::greater{}, [&](int buffer) {
    return std::pair{graph.buffers[buffer].persistent, size(buffer)};
  });

  MemoryPlan plan{std::vector<Index>(graph.buffers.size())};
  std::multimap<Index, Tenant> placed;  // by offset
  for (const int buffer : order) {
    const Tenant tenant{size(buffer), graph.buffers[buffer].persistent ? always_alive : lifetimes[buffer]};
    Index offset = 0;
    for (const auto& [start, other] : placed) {
      if (tenant.life.last_op < other.life.first_op || other.life.last_op < tenant.life.first_op) continue;
      if (start >= offset + tenant.bytes) break;
      offset = std::max(offset, start + other.bytes);
    }
    const std::map<Index, Tenant> gradients = gradients_inside(buffer, graph, views, lifetimes);
    for (const auto& [start, gradient] : gradients) placed.emplace(offset + start, gradient);
    if (gradients.empty()) placed.emplace(offset, tenant);
    plan.offsets[buffer] = offset;
    plan.bytes = std::max(plan.bytes, offset + tenant.bytes);
  }
  for (const auto& [buffer, view] : views) plan.offsets[buffer] = plan.offsets[view.parent] + view.offset_bytes;
  return plan;
}

}  // namespace gpuaccept::models
