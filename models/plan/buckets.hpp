#pragma once

#include <map>
#include <optional>
#include <vector>

#include "models/plan/schedule.hpp"

namespace gpuaccept::models {

/// Parameters that are all-reduced and updated together: one slice of each flat buffer.
struct Bucket {
  Index first = 0;
  Index count = 0;
  Index narrow_count = 0;          ///< the leading elements, whose gradients backward writes in 16 bits
  std::size_t last_op = 0;         ///< after this op of the graph, backward has no more use for these parameters
  std::optional<RankGroup> group;  ///< that holds copies of them; none for experts that only this rank has
};

/// A buffer that lies inside another.
struct View {
  int parent = 0;
  Index offset_bytes = 0;
  bool lends = false;  ///< it is a gradient, whose memory activations may use until backward writes it
};

/// A rank's parameters laid end to end: those that every rank has, then its own experts, and then its shards. The first
/// two lie in the order that backward finishes them.
struct ParameterLayout {
  Tensor weights, gradients, velocity;
  Tensor variance;                          ///< for AdamW
  Tensor narrow_weights, narrow_gradients;  ///< absent where no parameter needs them
  Tensor reduced;                           ///< what is all-reduced and applied: `gradients`, or their bf16 form
  Tensor accumulated;                       ///< fp32: the sums over a step's earlier passes, if it has several
  Index first_expert = 0;
  Index first_shard = 0;
  std::vector<Bucket> buckets;
  std::map<int, View> views;  ///< by buffer
  std::vector<Share> shares;  ///< by parameter

  /// The optimiser's pass over one slice of the flat buffers.
  Op update(const Graph& graph, float learning_rate, Index first, Index count) const;
  /// Adds a pass's gradients, whose slice starts at `first`, to those of the earlier passes. The last pass leaves the
  /// sum in `reduced`. Nothing if it is there already.
  std::optional<Op> accumulate(const Pass& pass, const Tensor& of_pass, Index first) const;
};

bool is_sharded(const Parameter& parameter, const ProgramSpec& spec);

/// Adds the flat buffers to the graph, with room at their end for shards of `shard_count` elements in all. It places
/// every parameter that is not sharded.
ParameterLayout lay_out_parameters(Graph& graph, const ProgramSpec& spec, Index shard_count);

/// As backward finishes each bucket, the communication lane reduces and updates it.
void schedule_buckets(Schedule& schedule, const Graph& graph, const ParameterLayout& layout, float learning_rate);

}  // namespace gpuaccept::models
