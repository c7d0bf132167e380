#include "models/graph/builder.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "models/graph/op_traits.hpp"

namespace gpuaccept::models {

Builder::Builder(Precision precision, bool fused_attention, const Recipe& recipe)
    : fused_attention_(fused_attention), fp8_(precision == Precision::fp8), recipe_(recipe) {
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

Value Builder::layer(const Value& x, const std::function<Value(const Value&)>& body) {
  const std::size_t earlier_rules = tape_.size();
  const Value y = body(x);
  if (!recipe_.recompute) return y;

  tape_.resize(earlier_rules);
  tape_.emplace_back([=, this] {
    const std::size_t first_op = graph_.ops.size();
    recomputing_ = true;
    const Value again = body(x);
    recomputing_ = false;
    graph_.ops.pop_back();  // nothing needs the result a second time
    graph_.buffers[again.tensor.buffer].bytes = 0;
    for (std::size_t op = first_op; op < graph_.ops.size(); ++op) graph_.spare_flops += traits_of(graph_.ops[op]).flops;
    add_gradient(again, take_gradient(y));
  });
  return y;
}

void Builder::differentiate() {
  while (!tape_.empty()) {
    const std::function<void()> rule = std::move(tape_.back());
    tape_.pop_back();  // first, since a recomputed layer's rule leaves further ones
    rule();
  }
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
  if (recomputing_) return *std::ranges::find(graph_.parameters, name, &Parameter::name);
  const DType type = storage_type(graph_.precision);
  const bool narrow = type != DType::f32 && storage != Storage::fp32;
  Parameter parameter{.name = name,
                      .initial = initial,
                      .of_norm = storage == Storage::fp32,
                      .of_router = storage == Storage::of_router,
                      .parts = storage == Storage::of_experts ? recipe_.expert_ranks : 1};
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
