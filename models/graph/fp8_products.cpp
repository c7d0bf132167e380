// A linear layer's products in FP8: E4M3 for activations and weights, and E5M2, with its wider range, for gradients.
#include <algorithm>
#include <set>

#include "models/graph/builder.hpp"
#include "models/graph/op_traits.hpp"

namespace gpuaccept::models {
namespace {

constexpr Index floats_in_scale = sizeof(Fp8Scale) / sizeof(float);
/// For the first step, which has no step before it. Weights may then reach 3.5, and gradients 448 times the loss's.
constexpr float first_small_scale = 0x1p-7F;

/// The result that a pass of ours can cast as it writes; null for other ops.
std::pair<Tensor*, Fp8Cast*> castable_result(Op& op) {
  if (auto* norm = std::get_if<LayerNorm>(&op)) return {&norm->y, &norm->cast};
  if (auto* norm = std::get_if<LayerNormBackward>(&op)) return {&norm->dx, &norm->cast};
  if (auto* gate = std::get_if<SwiGlu>(&op)) return {&gate->y, &gate->cast};
  if (auto* gate = std::get_if<SwiGluBackward>(&op)) return {&gate->dx, &gate->cast};
  if (auto* rotary = std::get_if<Rotary>(&op); rotary != nullptr && rotary->backward)
    return {&rotary->packed, &rotary->cast};
  return {};
}

/// Both factors have rows of `k` numbers.
Matmul with_factors(Matmul product, const Tensor& a, const Tensor& a_scale, const Tensor& b, const Tensor& b_scale) {
  product.precision = Precision::fp8;
  product.a = {.data = a, .row_stride = product.k, .scale = a_scale};
  product.b = {.data = b, .row_stride = product.k, .transposed = true, .scale = b_scale};
  return product;
}

}  // namespace

Tensor Builder::add_fp8_scale(DType type, float first_scale) {
  Tensor& all = graph_.fp8_scales;
  if (!all) all = graph_.add_tensor(DType::f32, 0, true);
  first_fp8_scales_.push_back({.scale = first_scale, .largest_storable = type == DType::e4m3 ? 448.0F : 57344.0F});
  all.count += floats_in_scale;
  graph_.buffers[all.buffer].bytes = all.bytes();
  return all.from(all.count - floats_in_scale);
}

Fp8Cast Builder::cast_both_ways(const Tensor& x, Index rows, DType type, float first_scale) {
  const Fp8Cast cast{graph_.add_tensor(type, x.count), graph_.add_tensor(type, x.count),
                     add_fp8_scale(type, first_scale)};
  for (Op& op : graph_.ops) {
    const auto [result, its_cast] = castable_result(op);
    if (result != nullptr && result->buffer == x.buffer && !*its_cast) return *its_cast = cast;
  }
  emit(Quantise{rows, x.count / rows, x, cast});
  return cast;
}

std::function<void(Matmul, Matmul)> Builder::emit_in_fp8(Matmul product) {
  const Fp8Cast x = cast_both_ways(product.a.data, product.m, DType::e4m3, 1);
  // Weights are cast at each use, since sharded ones are only there for that long.
  const Quantise weights{
      product.n, product.k, product.b.data, {.scale = add_fp8_scale(DType::e4m3, first_small_scale)}};
  const auto cast_weights = [=, this](Tensor Fp8Cast::*form) {
    Quantise one_way = weights;
    one_way.cast.*form = graph_.add_tensor(DType::e4m3, weights.x.count);
    emit(one_way);
    return one_way.cast.*form;
  };
  product.fast_accumulation = true;
  emit(with_factors(product, x.plain, x.scale, cast_weights(&Fp8Cast::plain), weights.cast.scale));

  return [=, this](const Matmul& for_input, Matmul for_weights) {
    const Tensor wide_dy = for_input.a.data;
    const Fp8Cast dy = cast_both_ways(wide_dy, for_input.m, DType::e5m2, first_small_scale * gradient_size_);
    emit(with_factors(for_input, dy.plain, dy.scale, cast_weights(&Fp8Cast::transposed), weights.cast.scale));
    if (for_weights.a_sums) emit(SumOfRows{for_input.m, wide_dy, for_weights.a_sums});
    for_weights.a_sums = {};
    emit(with_factors(for_weights, dy.transposed, dy.scale, x.transposed, x.scale));
  };
}

void Builder::finish_fp8() {
  emit(Rescale{graph_.fp8_scales});
  std::vector<float> values;
  for (const auto& [scale, seen, storable, padding] : first_fp8_scales_)
    values.insert(values.end(), {scale, seen, storable, padding});
  graph_.constants.push_back({graph_.fp8_scales, [values] { return values; }});

  std::set<int> read;
  for (const Op& op : graph_.ops) {
    for (const Tensor& tensor : traits_of(op).reads) read.insert(tensor.buffer);
  }
  for (Op& op : graph_.ops) {
    const auto [result, cast] = castable_result(op);
    if (result == nullptr || !*cast || read.contains(result->buffer)) continue;
    graph_.buffers[result->buffer].bytes = 0;
    *result = {};
  }
}

}  // namespace gpuaccept::models
