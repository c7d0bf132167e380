// A linear layer's products in FP8: E4M3 for activations and weights, and E5M2, with its wider range, for gradients.
#include <algorithm>
#include <set>
#include <stdexcept>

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

/// All the rows of the tensor that a batch of matrices lies in.
Index stored_rows(const Matrix& matrix) { return matrix.data.count / matrix.row_stride; }

/// The same matrices in the plain FP8 form of their tensor.
Matrix plain_form(const Matrix& wide, const Fp8Cast& cast) {
  return {.data = cast.plain, .row_stride = wide.row_stride, .batch_stride = wide.batch_stride, .scale = cast.scale};
}

/// Their transposes, in its transposed form. Matrices that lay one under another now lie side by side, and the reverse.
Matrix transposed_form(const Matrix& wide, const Fp8Cast& cast) {
  const Index rows_apart = wide.batch_stride / wide.row_stride;
  const Index columns_apart = wide.batch_stride % wide.row_stride;
  return {.data = cast.transposed,
          .row_stride = stored_rows(wide),
          .batch_stride = rows_apart + columns_apart * stored_rows(wide),
          .scale = cast.scale};
}

/// Both factors have rows of `k` numbers.
Matmul with_factors(Matmul product, const Matrix& a, const Matrix& b) {
  product.precision = Precision::fp8;
  product.a = a;
  product.b = b.transpose();
  return product;
}

}  // namespace

Tensor Builder::add_fp8_scale(Tensor& all, DType type, float first_scale) {
  if (!all) all = graph_.add_tensor(DType::f32, 0, true);
  const Fp8Scale first{.scale = first_scale, .largest_storable = type == DType::e4m3 ? 448.0F : 57344.0F};
  std::vector<float>& values = first_fp8_scales_[all.buffer];
  values.insert(values.end(), {first.scale, first.largest_seen, first.largest_storable, first.padding});
  all.count += floats_in_scale;
  graph_.buffers[all.buffer].bytes = all.bytes();
  return all.from(all.count - floats_in_scale);
}

Fp8Cast Builder::cast_both_ways(const Matrix& x, DType type, float first_scale) {
  const Fp8Cast cast{graph_.add_tensor(type, x.data.count), graph_.add_tensor(type, x.data.count),
                     add_fp8_scale(graph_.fp8_scales, type, first_scale)};
  for (Op& op : graph_.ops) {
    const auto [result, its_cast] = castable_result(op);
    if (result != nullptr && result->buffer == x.data.buffer && !*its_cast) return *its_cast = cast;
  }
  emit(Quantise{stored_rows(x), x.row_stride, x.data, cast});
  return cast;
}

Fp8Cast Builder::cast_weights(const Parameter& weight, Index width) {
  if (recomputing_) return fp8_weights_.at(weight.working.buffer);
  Tensor& scales = weight.is_divided() ? graph_.fp8_scales : graph_.fp8_weight_scales;
  const Fp8Cast cast{.plain = graph_.add_tensor(DType::e4m3, weight.working.count),
                     .scale = add_fp8_scale(scales, DType::e4m3, first_small_scale)};
  emit(Quantise{weight.working.count / width, width, weight.working, cast});
  return fp8_weights_[weight.working.buffer] = cast;
}

Builder::GradientEmitter Builder::emit_product(const Matmul& product, const Parameter& weight, bool may_use_fp8) {
  if (fp8_ && may_use_fp8) return emit_in_fp8(product, weight);
  emit(product);
  return [this](const Matmul& for_input, const Matmul& for_weights) {
    emit(for_input);
    emit(for_weights);
  };
}

Builder::GradientEmitter Builder::emit_in_fp8(Matmul product, const Parameter& weight) {
  if ((product.m | product.n | product.k) % fp8_tile != 0)
    throw std::logic_error("an FP8 product has a side that is no multiple of 16");
  const Fp8Cast x = cast_both_ways(product.a, DType::e4m3, 1);
  const Fp8Cast weights = cast_weights(weight, product.k);
  product.fast_accumulation = true;
  emit(with_factors(product, plain_form(product.a, x), plain_form(product.b, weights)));

  return [=, this](const Matmul& for_input, Matmul for_weights) {
    const Matrix& wide_dy = for_input.a;
    const Fp8Cast dy = cast_both_ways(wide_dy, DType::e5m2, first_small_scale * gradient_size_);
    // Only now, since sharded weights are gathered one way round, and are only there while their layer works.
    const Fp8Cast turned{.transposed = graph_.add_tensor(DType::e4m3, weights.plain.count), .scale = weights.scale};
    emit(Transpose{stored_rows(product.b), product.k, weights.plain, turned.transposed});
    emit(with_factors(for_input, plain_form(wide_dy, dy), transposed_form(product.b, turned)));
    if (for_weights.a_sums) emit(SumOfRows{for_input.m, wide_dy.data, for_weights.a_sums});
    for_weights.a_sums = {};
    emit(with_factors(for_weights, transposed_form(wide_dy, dy), transposed_form(product.a, x)));
  };
}

void Builder::finish_fp8() {
  for (const Tensor& scales : {graph_.fp8_scales, graph_.fp8_weight_scales}) {
    if (!scales) continue;
    emit(Rescale{scales});
    graph_.constants.push_back({scales, [values = first_fp8_scales_.at(scales.buffer)] { return values; }});
  }

  std::set<int> read;
  for (const Op& op : graph_.ops) {
    for (const Tensor& tensor : traits_of(op).reads) read.insert(tensor.buffer);
  }
  const auto drop_unread = [&](Tensor& form) {
    if (!form || read.contains(form.buffer)) return;
    graph_.buffers[form.buffer].bytes = 0;
    form = {};
  };
  // Only the backward pass reads a transposed form, and a recomputed layer makes its own.
  for (Op& op : graph_.ops) {
    if (auto* lone_cast = std::get_if<Quantise>(&op)) drop_unread(lone_cast->cast.transposed);
    const auto [result, cast] = castable_result(op);
    if (result == nullptr || !*cast) continue;
    drop_unread(*result);
    drop_unread(cast->transposed);
  }
}

}  // namespace gpuaccept::models
