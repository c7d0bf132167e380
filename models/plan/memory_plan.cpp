#include "models/plan/memory_plan.hpp"

#include <algorithm>
#include <functional>

#include "models/graph/op_traits.hpp"

namespace gpuaccept::models {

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
  const auto coexist = [&](int a, int b) {
    return graph.buffers[a].persistent || graph.buffers[b].persistent ||
           (lifetimes[a].first_op <= lifetimes[b].last_op && lifetimes[b].first_op <= lifetimes[a].last_op);
  };

  // Largest first, each into the lowest gap that holds it: small buffers then fill what large ones leave.
  std::vector<int> order;
  for (int buffer = 0; buffer < std::ssize(graph.buffers); ++buffer) {
    if (!views.contains(buffer)) order.push_back(buffer);
  }
  std::ranges::stable_sort(order, std::greater{}, [&](int buffer) {
    return std::pair{graph.buffers[buffer].persistent, size(buffer)};
  });

  MemoryPlan plan{std::vector<Index>(graph.buffers.size())};
  std::multimap<Index, int> placed;  // by offset
  for (const int buffer : order) {
    Index offset = 0;
    for (const auto& [start, other] : placed) {
      if (!coexist(buffer, other)) continue;
      if (start >= offset + size(buffer)) break;
      offset = std::max(offset, start + size(other));
    }
    placed.emplace(offset, buffer);
    plan.offsets[buffer] = offset;
    plan.bytes = std::max(plan.bytes, offset + size(buffer));
  }
  for (const auto& [buffer, view] : views) plan.offsets[buffer] = plan.offsets[view.parent] + view.offset_bytes;
  return plan;
}

}  // namespace gpuaccept::models
