// The element-wise part of an LSTM.
#include "models/backend/cpu/kernels.hpp"
#include "models/backend/cpu/softmax.hpp"

namespace gpuaccept::models::cpu {
namespace {

inline float hyperbolic_tangent(float x) {
  const float small = exponential(-2 * std::abs(x));
  return std::copysign((1 - small) / (1 + small), x);
}

/// One unit of one sample. `gates` points at its input gate.
struct Unit {
  Unit(const float* gates, Index width, float earlier_cell)
      : input(sigmoid(gates[0])),
        forget(sigmoid(gates[width])),
        candidate(hyperbolic_tangent(gates[2 * width])),
        output(sigmoid(gates[3 * width])),
        cell(forget * earlier_cell + input * candidate),
        squashed_cell(hyperbolic_tangent(cell)) {}

  float input, forget, candidate, output, cell, squashed_cell;
};

}  // namespace

Kernel prepare(const LstmCell& op, const Context& context) {
  return [width = op.width, batch = op.hidden.count / op.width, gates = context.floats(op.gates),
          earlier_cells = OptionalRows(context.floats(op.earlier_cell), op.width), cell = context.floats(op.cell),
          hidden = context.floats(op.hidden)](void*) {
    for_each_row(batch, [&](Index row) {
      const float* earlier_cell = earlier_cells.at(row);
#pragma omp simd
      for (Index c = 0; c < width; ++c) {
        const Unit unit(gates + row * 4 * width + c, width, earlier_cell[c]);
        cell[row * width + c] = unit.cell;
        hidden[row * width + c] = unit.output * unit.squashed_cell;
      }
    });
  };
}

Kernel prepare(const LstmCellBackward& op, const Context& context) {
  return [width = op.width, batch = op.dhidden.count / op.width, gates = context.floats(op.gates),
          earlier_cells = OptionalRows(context.floats(op.earlier_cell), op.width), dhidden = context.floats(op.dhidden),
          dcells = OptionalRows(context.floats(op.dcell), op.width), dgates = context.floats(op.dgates),
          earlier_dcell = context.floats(op.earlier_dcell)](void*) {
    for_each_row(batch, [&](Index row) {
      const float* earlier_cell = earlier_cells.at(row);
      const float* later_dcell = dcells.at(row);
      float* out = dgates + row * 4 * width;
#pragma omp simd
      for (Index c = 0; c < width; ++c) {
        const Unit unit(gates + row * 4 * width + c, width, earlier_cell[c]);
        const float dh = dhidden[row * width + c];
        const float dcell = later_dcell[c] + dh * unit.output * (1 - unit.squashed_cell * unit.squashed_cell);
        out[c] = dcell * unit.candidate * unit.input * (1 - unit.input);
        out[width + c] = dcell * earlier_cell[c] * unit.forget * (1 - unit.forget);
        out[2 * width + c] = dcell * unit.input * (1 - unit.candidate * unit.candidate);
        out[3 * width + c] = dh * unit.squashed_cell * unit.output * (1 - unit.output);
        earlier_dcell[row * width + c] = dcell * unit.forget;
      }
    });
  };
}

}  // namespace gpuaccept::models::cpu
