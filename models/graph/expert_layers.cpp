// A mixture of experts, each part with its gradient rule.
#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "models/graph/builder.hpp"

namespace gpuaccept::models {
namespace {

/// An eighth more than an even share, in whole FP8 tiles. For 256 tokens that is two deviations of random routing.
Index capacity_for(Index tokens, Index experts, Index top_k) {
  return round_up(std::min(tokens, divide_up(9 * tokens * top_k, 8 * experts)), fp8_tile);
}

/// The router's weights, as a value that has a gradient.
Value weights_of(const Routes& routes) { return {.tensor = routes.weights}; }

/// A matrix of [rows, width] for each expert.
Matrix matrices_in(const Tensor& tensor, ExpertRows form, Index experts, Index width) {
  if (experts == 1) return {tensor, width};
  if (form == ExpertRows::interleaved) return {tensor, experts * width, width};
  return {tensor, width, tensor.count / experts};
}

}  // namespace

Routes Builder::route(const Value& logits, Index top_k) {
  const Index experts = logits.width;
  if (experts > most_experts || top_k > std::min<Index>(experts, most_choices) || experts % recipe_.expert_ranks != 0)
    throw std::logic_error("these experts cannot be routed");
  const RoutingShape shape{logits.rows(), experts, top_k, capacity_for(logits.rows(), experts, top_k),
                           experts / recipe_.expert_ranks};
  const auto integers = [&](Index count) { return graph_.add_tensor(DType::i32, count); };
  const Routes routes{shape, integers(shape.choices()), floats(shape.choices()), integers(shape.choices()),
                      integers(shape.rows())};
  if (!graph_.dropped_choices)
    graph_.dropped_choices = add_constant(experts, [=] { return std::vector<float>(experts); });
  emit(Route{logits.tensor, routes, recomputing_ ? Tensor{} : graph_.dropped_choices});
  if (!recomputing_) graph_.routed_choices += shape.choices();

  tape_.emplace_back([=, this] {
    const Tensor dlogits = activations(logits.tensor.count);
    emit(RouteBackward{routes, take_gradient(weights_of(routes)), dlogits});
    add_gradient(logits, dlogits);
  });
  return routes;
}

Value Builder::permute(const Value& x, const Routes& routes) {
  const RoutingShape& shape = routes.shape;
  const Value y{activations(shape.rows() * x.width), shape.own_experts, shape.rows() / shape.own_experts, x.width};
  emit(Permute{routes, x.width, x.tensor, y.tensor});

  tape_.emplace_back([=, this] {
    const auto [earlier_dx, second_dx] = take_gradients(x);
    if (second_dx) throw std::logic_error("the experts' input has too many uses");
    const Tensor dx = activations(x.tensor.count);
    emit(Combine{routes, x.width, false, take_gradient(y), earlier_dx, dx});
    add_gradient(x, dx);
  });
  return y;
}

Value Builder::all_to_all(const Value& rows) {
  if (recipe_.expert_ranks == 1) return rows;
  const auto trade = [this](const Tensor& from) {
    const Tensor to = activations(from.count);
    emit(CollectiveOp{CollectiveOp::Kind::all_to_all, from, to, recipe_.expert_group, recipe_.expert_ranks});
    return to;
  };
  const Value y{trade(rows.tensor), rows.batch, rows.size, rows.width};

  // A second all-to-all returns each block to where it came from, so it is also the gradient.
  tape_.emplace_back([=, this] { add_gradient(rows, trade(take_gradient(y))); });
  return y;
}

Value Builder::expert_linear(const std::string& name, const Value& x, Index out_width, ExpertRows result,
                             const Routes& routes) {
  const ExpertRows input = result == ExpertRows::stacked ? ExpertRows::interleaved : ExpertRows::stacked;
  const Index experts = routes.shape.own_experts;
  const Index rows = x.rows() / experts;
  const InitialValues initial{.radius = 1 / std::sqrt(static_cast<float>(x.width))};
  const Parameter weight = add_parameter(name + ".weight", experts * out_width * x.width, initial, Storage::of_experts);
  const Value y{activations(x.rows() * out_width), x.size, x.batch, out_width};

  const auto as_input = [=](const Tensor& tensor) { return matrices_in(tensor, input, experts, x.width); };
  const auto as_result = [=](const Tensor& tensor) { return matrices_in(tensor, result, experts, out_width); };
  const auto as_weights = [=](const Tensor& tensor) {
    return matrices_in(tensor, ExpertRows::stacked, experts, x.width);
  };
  const Precision precision = graph_.precision;
  const GradientEmitter emit_gradients =
      emit_product({precision, rows, out_width, x.width, experts, 1, as_input(x.tensor),
                    as_weights(weight.working).transpose(), as_result(y.tensor)},
                   weight, true);
  constexpr Index products = 3;
  if (!recomputing_) graph_.spare_flops += products * 2 * (x.rows() - routes.shape.choices()) * out_width * x.width;

  tape_.emplace_back([=, this] {
    const Matrix dy = as_result(take_gradient(y));
    const Tensor dx = activations(x.tensor.count);
    add_gradient(x, dx);
    emit_gradients({precision, rows, x.width, out_width, experts, 1, dy, as_weights(weight.working), as_input(dx)},
                   {precision, out_width, x.width, rows, experts, 1, dy.transpose(), as_input(x.tensor),
                    as_weights(weight.gradient)});
  });
  return y;
}

Value Builder::combine(const Value& rows, const Routes& routes, const Value& residual) {
  const Value y{activations(residual.tensor.count), residual.batch, residual.size, residual.width};
  emit(Combine{routes, y.width, true, rows.tensor, residual.tensor, y.tensor});

  tape_.emplace_back([=, this] {
    const Tensor dy = take_gradient(y);
    const Tensor drows = activations(rows.tensor.count);
    const Tensor dweights = floats(routes.shape.rows());
    emit(CombineBackward{routes, y.width, rows.tensor, dy, drows, dweights});
    add_gradient(residual, dy);
    add_gradient(rows, drows);
    add_gradient(weights_of(routes), dweights);
  });
  return y;
}

}  // namespace gpuaccept::models
