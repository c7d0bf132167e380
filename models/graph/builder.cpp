#include "models/graph/builder.hpp"

#include <cmath>
#include <stdexcept>

namespace gpuaccept::models {

Builder::Builder(Precision precision, bool fused_attention)
    : fused_attention_(fused_attention), fp8_(precision == Precision::fp8) {
  graph_.precision = fp8_ ? Precision::bf16 : precision;
  graph_.state = graph_.add_tensor(DType::u8, sizeof(StepState), true);
}

Value Builder::random_images(Index batch, Index size) {
  constexpr std::uint64_t image_key = 1;
  const Tensor images = activations(batch * size * size * image_channels);
  const float unit_variance = std::sqrt(3.0F);
  emit(RandomUniform{images, graph_.state, image_key, 0, unit_variance, true});
  return {.tensor = images, .batch = batch, .size = size, .width = image_channels, .is_data = true};
}

Tensor Builder::random_integers(Index count, Index limit, Index first) {
  constexpr std::uint64_t integer_key = 2;
  const Tensor integers = graph_.add_tensor(DType::i32, count);
  emit(RandomIntegers{integers, graph_.state, integer_key, static_cast<std::int32_t>(limit), first});
  return integers;
}

void Builder::differentiate() {
  for (; !tape_.empty(); tape_.pop_back()) tape_.back()();
  if (graph_.fp8_scales) finish_fp8();
}

void Builder::add_gradient(const Value& value, const Tensor& gradient) {
  gradients_[value.tensor.buffer].push_back(gradient);
}

std::pair<Tensor, Tensor> Builder::take_gradients(const Value& value) {
  std::vector<Tensor> addends = std::move(gradients_[value.tensor.buffer]);
  gradients_.erase(value.tensor.buffer);
  if (addends.size() > 2) throw std::logic_error("a value has more than two consumers");
  addends.resize(2);
  return {addends[0], addends[1]};
}

Tensor Builder::take_gradient(const Value& value) {
  const auto [only, second] = take_gradients(value);
  if (!only || second) throw std::logic_error("this layer's result must have exactly one consumer");
  return only;
}

Parameter Builder::add_parameter(const std::string& name, Index count, InitialValues initial, Storage storage) {
  const DType type = storage_type(graph_.precision);
  const bool narrow = type != DType::f32 && storage != Storage::fp32;
  Parameter parameter{.name = name, .initial = initial, .of_norm = storage == Storage::fp32};
  parameter.master = graph_.add_tensor(DType::f32, count, true);
  parameter.working = narrow ? graph_.add_tensor(type, count, true) : parameter.master;
  parameter.gradient = graph_.add_tensor(DType::f32, count, true);
  parameter.written_gradient = narrow && storage == Storage::narrow_weights_and_gradient
                                   ? graph_.add_tensor(type, count, true)
                                   : parameter.gradient;
  graph_.parameters.push_back(parameter);
  return parameter;
}

Tensor Builder::add_constant(Index count, std::function<std::vector<float>()> values) {
  const Tensor tensor = graph_.add_tensor(DType::f32, count, true);
  graph_.constants.push_back({tensor, std::move(values)});
  return tensor;
}

}  // namespace gpuaccept::models
