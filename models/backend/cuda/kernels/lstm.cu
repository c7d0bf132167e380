// The element-wise part of an LSTM. A thread has eight units of one sample, and so eight values of each gate.
#include "models/backend/cuda/kernels/pack.cuh"

namespace gpuaccept::models::cuda {
namespace {

__device__ float logistic(float x) { return 1 / (1 + expf(-x)); }

/// Where the input gates lie of the units that start at `at` in [batch, width].
__device__ Index first_gate(Index at, Index width) { return at / width * 4 * width + at % width; }

struct Units {
  template <typename T>
  __device__ Units(const T* gates, Index width, const Pack& earlier_cell)
      : input(load(gates)),
        forget(load(gates + width)),
        candidate(load(gates + 2 * width)),
        output(load(gates + 3 * width)) {
    for (int i = 0; i < pack_width; ++i) {
      input[i] = logistic(input[i]);
      forget[i] = logistic(forget[i]);
      candidate[i] = tanhf(candidate[i]);
      output[i] = logistic(output[i]);
      cell[i] = forget[i] * earlier_cell[i] + input[i] * candidate[i];
    }
  }

  Pack input, forget, candidate, output, cell;
};

template <typename T>
__global__ void lstm_cell(const T* __restrict__ gates, const float* __restrict__ earlier_cells, Index count,
                          Index width, float* __restrict__ cells, T* __restrict__ hidden) {
  for (Index at = grid_thread() * pack_width; at < count; at += grid_threads() * pack_width) {
    const Pack earlier_cell = earlier_cells == nullptr ? Pack{} : load(earlier_cells + at);
    const Units units(gates + first_gate(at, width), width, earlier_cell);
    Pack result;
    for (int i = 0; i < pack_width; ++i) result[i] = units.output[i] * tanhf(units.cell[i]);
    store(cells + at, units.cell);
    store(hidden + at, result);
  }
}

template <typename T>
__global__ void lstm_cell_gradients(const T* __restrict__ gates, const float* __restrict__ earlier_cells,
                                    const T* __restrict__ dhidden, const float* dcells, Index count, Index width,
                                    T* __restrict__ dgates, float* earlier_dcells) {
  for (Index at = grid_thread() * pack_width; at < count; at += grid_threads() * pack_width) {
    const Pack earlier_cell = earlier_cells == nullptr ? Pack{} : load(earlier_cells + at);
    const Pack dh = load(dhidden + at);
    Pack dcell = dcells == nullptr ? Pack{} : load(dcells + at);
    const Index first = first_gate(at, width);
    const Units units(gates + first, width, earlier_cell);
    Pack dinput, dforget, dcandidate, doutput;
    for (int i = 0; i < pack_width; ++i) {
      const float squashed = tanhf(units.cell[i]);
      dcell[i] += dh[i] * units.output[i] * (1 - squashed * squashed);
      dinput[i] = dcell[i] * units.candidate[i] * units.input[i] * (1 - units.input[i]);
      dforget[i] = dcell[i] * earlier_cell[i] * units.forget[i] * (1 - units.forget[i]);
      dcandidate[i] = dcell[i] * units.input[i] * (1 - units.candidate[i] * units.candidate[i]);
      doutput[i] = dh[i] * squashed * units.output[i] * (1 - units.output[i]);
      dcell[i] *= units.forget[i];
    }
    store(dgates + first, dinput);
    store(dgates + first + width, dforget);
    store(dgates + first + 2 * width, dcandidate);
    store(dgates + first + 3 * width, doutput);
    store(earlier_dcells + at, dcell);
  }
}

}  // namespace

Kernel prepare(const LstmCell& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_type(op.gates.type, [&]<typename T>(T) {
    return bind_kernel(lstm_cell<T>, grid_for(op.hidden.count / pack_width, context), at.of<T>(op.gates),
                       at.of<float>(op.earlier_cell), op.hidden.count, op.width, at.of<float>(op.cell),
                       at.of<T>(op.hidden));
  });
}

Kernel prepare(const LstmCellBackward& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_type(op.gates.type, [&]<typename T>(T) {
    return bind_kernel(lstm_cell_gradients<T>, grid_for(op.dhidden.count / pack_width, context), at.of<T>(op.gates),
                       at.of<float>(op.earlier_cell), at.of<T>(op.dhidden), at.of<float>(op.dcell), op.dhidden.count,
                       op.width, at.of<T>(op.dgates), at.of<float>(op.earlier_dcell));
  });
}

}  // namespace gpuaccept::models::cuda
