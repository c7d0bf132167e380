// The softmax of unfused attention, and the loss.
#include "models/backend/cpu/softmax.hpp"

#include <numeric>

#include "models/backend/cpu/kernels.hpp"

namespace gpuaccept::models::cpu {

Kernel prepare(const CausalSoftmax& op, const Context& context) {
  return [op, x = context.floats(op.x), y = context.floats(op.y)](void*) {
    for_each_row(op.matrices * op.positions, [&](Index row) {
      const Index seen = row % op.positions + 1;
      float* out = y + row * op.row_stride;
      std::fill(std::copy_n(x + row * op.row_stride, seen, out), out + op.row_stride, 0.0F);
      softmax_in_place(out, seen);
    });
  };
}

Kernel prepare(const CausalSoftmaxBackward& op, const Context& context) {
  return [op, y = context.floats(op.y), dy = context.floats(op.dy), dx = context.floats(op.dx)](void*) {
    for_each_row(op.matrices * op.positions, [&](Index row) {
      const Index first = row * op.row_stride;
      softmax_row_backward(y + first, dy + first, dx + first, row % op.positions + 1, op.row_stride);
    });
  };
}

Kernel prepare(const CrossEntropy& op, const Context& context) {
  return [op, logits = context.floats(op.logits), labels = context.integers(op.labels),
          row_losses = context.floats(op.row_losses), loss = context.floats(op.loss),
          dlogits = context.floats(op.dlogits)](void*) {
    const float scale = op.loss_scale / static_cast<float>(op.rows);
    for_each_row(op.rows, [&](Index row) {
      const float* in = logits + row * op.row_stride;
      float* out = dlogits + row * op.row_stride;
      std::fill(std::copy_n(in, op.classes, out), out + op.row_stride, 0.0F);
      row_losses[row] = softmax_in_place(out, op.classes) - in[labels[row]];
      out[labels[row]] -= 1;
      for (Index c = 0; c < op.classes; ++c) out[c] *= scale;
    });
    *loss = static_cast<float>(std::accumulate(row_losses, row_losses + op.rows, 0.0) / static_cast<double>(op.rows));
  };
}

}  // namespace gpuaccept::models::cpu
