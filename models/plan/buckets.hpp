#pragma once

#include <map>
#include <vector>

#include "models/plan/program.hpp"

namespace gpuaccept::models {

/// Parameters that are all-reduced and updated together: one slice of each flat buffer.
struct Bucket {
  Index first = 0;
  Index count = 0;
  Index narrow_count = 0;   ///< the leading elements, whose gradients backward writes in 16 bits
  std::size_t last_op = 0;  ///< after this op of the graph, backward has no more use for these parameters
};

/// A buffer that lies inside another.
struct View {
  int parent = 0;
  Index offset_bytes = 0;
};

/// All parameters laid end to end, in the order that backward finishes them.
struct ParameterLayout {
  Tensor weights, gradients, velocity;
  Tensor variance;                          ///< for AdamW
  Tensor narrow_weights, narrow_gradients;  ///< absent where no parameter needs them
  Tensor reduced;                           ///< what is all-reduced and applied: `gradients`, or their bf16 form
  std::vector<Bucket> buckets;
  std::map<int, View> views;  ///< by buffer
  std::vector<Share> shares;  ///< by parameter

  /// Adds the weights, the gradients and the optimiser's state to the graph.
  void add_flat_buffers(Graph& graph, Optimiser optimiser, Index count);
  /// The optimiser's pass over one slice of them.
  Op update(const Graph& graph, float learning_rate, Index first, Index count) const;
};

/// Adds the flat buffers to the graph.
ParameterLayout lay_out_parameters(Graph& graph, Optimiser optimiser, DType bucket_type);

}  // namespace gpuaccept::models
