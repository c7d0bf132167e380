#pragma once

#include <array>
#include <map>
#include <utility>
#include <vector>

#include "models/plan/memory_plan.hpp"

namespace gpuaccept::models {

/// Fully sharded data parallelism. Layers take turns in two slots for whole weights, and two for whole gradients: while
/// one layer computes, the other slots are being gathered into and reduced from. Norms and biases are so small that
/// they are replicated, which also leaves the ranks some weights of their own making to compare.
class Shards {
 public:
  /// Finds the layers. In FP8 it takes the casts of their weights out of the graph.
  Shards(Program& program, const ProgramSpec& spec);

  /// Of this rank's shards, in elements.
  Index own_count() const;
  /// Gives the shards the end of the flat buffers. It writes the program's gathers, and the part of its reset that only
  /// a sharded step needs.
  void place(ParameterLayout& layout);
  void add_to(Schedule& schedule, const ParameterLayout& layout) const;

 private:
  static constexpr std::size_t slots = 2;

  /// Parameters whose names start alike, laid end to end. They are gathered, reduced and updated together.
  struct Layer {
    std::vector<std::pair<const Parameter*, Index>> members;  ///< each with its place in the layer
    Index count = 0;                                          ///< with the padding that makes its shards equal
    Index place = 0;                                          ///< of this rank's shard, in the flat buffers
    Lifetime gradients;                                       ///< until backward has no more use for the layer
    Tensor weight_slot;                                       ///< which its weights are gathered into
    std::vector<Quantise> casts;  ///< that make this rank's shard in FP8, before the step's first gather of it

    /// Of its weights as they are gathered.
    DType type() const { return members.front().first->working.type; }
  };

  Index shard_count(const Layer& layer) const { return layer.count / spec_.shards.parts; }
  std::size_t number_of(const Parameter* parameter) const { return parameter - graph_.parameters.data(); }
  void add_slots();
  void place_members(const Layer& layer, const Tensor& gradients, ParameterLayout& layout);
  Tensor cast_shard(Layer& layer, const ParameterLayout& layout);
  void plan_reset(const ParameterLayout& layout);
  void add_gathers(Schedule& schedule) const;
  void add_reduction(Schedule& schedule, std::size_t number, const ParameterLayout& layout) const;
  static void clear_padding(Schedule& schedule, const Layer& layer, const Tensor& gradients);

  Program& program_;
  Graph& graph_;
  const ProgramSpec& spec_;
  std::map<int, Tensor> fp8_scales_;  ///< by the buffer of each weight that is gathered in FP8
  std::vector<Layer> layers_;
  /// Each type has its own: in a step without collectives, one type's random numbers would be the other's NaNs.
  std::map<std::pair<DType, std::size_t>, Tensor> weight_slots_;
  std::array<Tensor, slots> gradient_slots_;
  Tensor departures_;     ///< a layer's gradients in bf16, if they are reduced so
  Tensor arrivals_;       ///< one pass's sum for this rank's shard, if the step has several
  Tensor agreed_scales_;  ///< see agree_on_weight_scales()
};

}  // namespace gpuaccept::models
