// The LSTM, unrolled. Only the recurrent product and the cell wait for the position before. The inputs' projection and
// the weights' gradients are each one large product over all positions.
#include <cmath>

#include "models/graph/builder.hpp"

namespace gpuaccept::models {

Value Builder::lstm(const std::string& name, const Value& x, Index width) {
  const Index batch = x.batch;
  const Index positions = x.size;
  const Index gate_width = 4 * width;
  const Value projected = linear(name + ".input", x, gate_width);
  const InitialValues initial{.radius = 1 / std::sqrt(static_cast<float>(width))};
  const Parameter weight =
      add_parameter(name + ".recurrent.weight", gate_width * width, initial, Storage::narrow_weights);
  const Parameter bias = add_parameter(name + ".recurrent.bias", gate_width, initial, Storage::narrow_weights);
  const Matrix weights{weight.working, width};  // [gate_width, width]

  const Tensor gates = activations(projected.tensor.count);
  const Tensor cells = floats(positions * batch * width);
  const Tensor hidden = activations((1 + positions) * batch * width);  // the zeros, then each position's result
  const auto state_at = [=](const Tensor& states, Index t) {
    return t < 0 ? Tensor{} : states.slice(t * batch * width, batch * width);
  };
  const auto gates_at = [=](const Tensor& all, Index t) {
    return all.slice(t * batch * gate_width, batch * gate_width);
  };

  emit(RandomUniform{.out = state_at(hidden, 0), .radius = 0});
  for (Index t = 0; t < positions; ++t) {
    emit(Matmul{.precision = graph_.precision,
                .m = batch,
                .n = gate_width,
                .k = width,
                .a = {state_at(hidden, t), width},
                .b = weights.transpose(),
                .out = {gates_at(gates, t), gate_width},
                .addend = gates_at(projected.tensor, t),
                .bias = bias.working});
    emit(LstmCell{width, gates_at(gates, t), state_at(cells, t - 1), state_at(cells, t), state_at(hidden, t + 1)});
  }
  const Value y{hidden.from(batch * width), batch, positions, width};

  tape_.emplace_back([=, this] {
    const Tensor dy = take_gradient(y);
    const Tensor dgates = activations(gates.count);
    const Tensor dhidden = positions > 1 ? activations(batch * width) : Tensor{};
    const Tensor dcell = floats(batch * width);
    for (Index t = positions - 1; t >= 0; --t) {
      const bool last = t == positions - 1;
      if (!last) {
        emit(Matmul{.precision = graph_.precision,
                    .m = batch,
                    .n = width,
                    .k = gate_width,
                    .a = {gates_at(dgates, t + 1), gate_width},
                    .b = weights,
                    .out = {dhidden, width},
                    .addend = state_at(dy, t)});
      }
      emit(LstmCellBackward{.width = width,
                            .gates = gates_at(gates, t),
                            .earlier_cell = state_at(cells, t - 1),
                            .dhidden = last ? state_at(dy, t) : dhidden,
                            .dcell = last ? Tensor{} : dcell,
                            .dgates = gates_at(dgates, t),
                            .earlier_dcell = dcell});
    }
    emit(Matmul{.precision = graph_.precision,
                .m = gate_width,
                .n = width,
                .k = positions * batch,
                .a = {.data = dgates, .row_stride = gate_width, .transposed = true},
                .b = {hidden, width},
                .out = {weight.gradient, width},
                .a_sums = bias.gradient});
    add_gradient(projected, dgates);
  });
  return y;
}

}  // namespace gpuaccept::models
