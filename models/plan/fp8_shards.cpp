#include "models/plan/fp8_shards.hpp"

#include <algorithm>
#include <numeric>

namespace gpuaccept::models {

Tensor add_copy_of_weight_scales(Graph& graph) {
  Constant copy = *std::ranges::find(graph.constants, graph.fp8_weight_scales.buffer,
                                     [](const Constant& constant) { return constant.tensor.buffer; });
  copy.tensor = graph.add_tensor(DType::f32, copy.tensor.count, true);
  return graph.constants.emplace_back(std::move(copy)).tensor;
}

std::map<int, Tensor> remove_weight_casts(Graph& graph) {
  const auto sets_weight_scales = [&](const Op& op) {
    return std::ranges::count(traits_of(op).writes, graph.fp8_weight_scales.buffer, &Tensor::buffer) > 0;
  };
  std::map<int, Tensor> scales;
  for (const Op& op : graph.ops) {
    const auto* cast = std::get_if<Quantise>(&op);
    if (cast == nullptr || !sets_weight_scales(op)) continue;
    Parameter& weight = *std::ranges::find(graph.parameters, cast->x.buffer,
                                           [](const Parameter& parameter) { return parameter.working.buffer; });
    graph.buffers[weight.working.buffer].bytes = 0;  // no rank has all of it in 16 bits
    weight.working = cast->cast.plain;
    scales[weight.working.buffer] = cast->cast.scale;
  }
  std::erase_if(graph.ops, sets_weight_scales);
  return scales;
}

Quantise cast_of_run(const Tensor& weights, const Tensor& fp8_weights, const Tensor& scale) {
  // Nothing is transposed, so any shape of whole tiles will do. The kernel is made for rows as long as a layer's.
  constexpr Index usual_width = 4096;
  const Index width = std::gcd(weights.count / fp8_tile, usual_width);
  return {weights.count / width, width, weights, {.plain = fp8_weights, .scale = scale}};
}

std::vector<Op> agree_on_weight_scales(const Tensor& own, const Tensor& agreed, const RankGroup& group) {
  // Only `largest_seen` differs between the ranks, so the maximum of whole records keeps their other fields.
  return {CollectiveOp{CollectiveOp::Kind::all_max, own, agreed, group}, Rescale{agreed}, Convert{agreed, own}};
}

std::vector<Op> random_fp8_weights(Graph& graph, const Tensor& slot, float radius, const Tensor& scratch) {
  const Tensor weights{scratch.buffer, DType::bf16, slot.count};
  // A cast notes its largest value in its scale, so this one must not have a real weight's.
  const Tensor scale = add_copy_of_weight_scales(graph).slice(0, sizeof(Fp8Scale) / sizeof(float));
  return {RandomUniform{.out = weights, .key = static_cast<std::uint64_t>(slot.buffer), .radius = radius},
          cast_of_run(weights, slot, scale)};
}

}  // namespace gpuaccept::models
