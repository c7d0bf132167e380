#include "models/backend/cpu/kernels.hpp"
#include "models/backend/cpu/softmax.hpp"

namespace gpuaccept::models::cpu {

Kernel prepare(const SwiGlu& op, const Context& context) {
  return [rows = op.rows, width = op.width, x = context.floats(op.x), y = context.floats(op.y)](void*) {
    for_each_row(rows, [&](Index row) {
      const float* gate = x + 2 * row * width;
#pragma omp simd
      for (Index c = 0; c < width; ++c) y[row * width + c] = gate[c] * sigmoid(gate[c]) * gate[width + c];
    });
  };
}

Kernel prepare(const SwiGluBackward& op, const Context& context) {
  return [rows = op.rows, width = op.width, x = context.floats(op.x), dy = context.floats(op.dy),
          dx = context.floats(op.dx)](void*) {
    for_each_row(rows, [&](Index row) {
      const float* gate = x + 2 * row * width;
      float* dgate = dx + 2 * row * width;
#pragma omp simd
      for (Index c = 0; c < width; ++c) {
        const float open = sigmoid(gate[c]);
        const float gradient = dy[row * width + c] * open;
        dgate[c] = gradient * gate[width + c] * (1 + gate[c] * (1 - open));
        dgate[width + c] = gradient * gate[c];
      }
    });
  };
}

}  // namespace gpuaccept::models::cpu
