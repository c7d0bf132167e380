#pragma once

#include <map>
#include <vector>

#include "models/plan/program.hpp"

// What a sharded step does differently in FP8. Each rank casts only its own shard of a weight, and the ranks gather the
// FP8 bytes. So they must all cast with one scale.
namespace gpuaccept::models {

/// In elements. A shard that begins and ends at multiples of this cuts an FP8 weight into whole tiles.
inline constexpr Index shard_alignment = Index{fp8_tile} * fp8_tile;

/// Takes the casts of whole weights out of the graph, with the update of their scales. The FP8 form of each such weight
/// becomes its `working` tensor. Returns their Fp8Scales, by the buffer of that tensor.
std::map<int, Tensor> remove_weight_casts(Graph& graph);

/// The cast of a run of 16-bit weights, whose length is a multiple of `shard_alignment`.
Quantise cast_of_run(const Tensor& weights, const Tensor& fp8_weights, const Tensor& scale);

/// A new tensor that each reset gives the same values as the weights' scales.
Tensor add_copy_of_weight_scales(Graph& graph);

/// For the communication lane, once nothing more reads the weights' scales. It sets each for the next step, from the
/// largest value that any rank saw in its shard. A step without its collectives leaves the scales as they began.
/// `agreed` is such a copy of `own`.
std::vector<Op> agree_on_weight_scales(const Tensor& own, const Tensor& agreed, const RankGroup& group);

/// Ops that fill `slot` with random FP8 weights of that radius, under the weights' first scale. They overwrite
/// `scratch`, which has at least two bytes for each weight.
std::vector<Op> random_fp8_weights(Graph& graph, const Tensor& slot, float radius, const Tensor& scratch);

}  // namespace gpuaccept::models
