#pragma once

#include <limits>
#include <map>
#include <vector>

#include "models/plan/buckets.hpp"

namespace gpuaccept::models {

/// What cudaMalloc gives, and what cuBLASLt and cuDNN need for their fastest kernels.
inline constexpr Index buffer_alignment_bytes = 256;

/// In elements. It keeps every parameter aligned in the 16-bit buffers too.
inline constexpr Index parameter_alignment = buffer_alignment_bytes / 2;

/// The first and last op of a graph that use a buffer.
struct Lifetime {
  std::size_t first_op = std::numeric_limits<std::size_t>::max();
  std::size_t last_op = 0;
};

std::vector<Lifetime> lifetimes_of(const Graph& graph);

struct MemoryPlan {
  std::vector<Index> offsets;  ///< in bytes, by buffer
  Index bytes = 0;
};

/// Buffers share memory when their lifetimes do not meet. Only the graph's own ops use such buffers, and they run one
/// at a time and in order, its collectives too. A gradient lives from when backward writes it until the pass ends, so
/// activations also use the gradients' memory before then.
MemoryPlan plan_memory(const Graph& graph, const std::map<int, View>& views);

}  // namespace gpuaccept::models
