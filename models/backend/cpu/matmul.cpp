#include "models/backend/cpu/kernels.hpp"
#include "models/backend/cpu/relu.hpp"

namespace gpuaccept::models::cpu {
namespace {

void sum_rows(const float* matrix, Index rows, Index columns, Index row_stride, float* sums) {
  on_threads(free_threads(), columns, [&](const Slice& slice) {
    std::fill(sums + slice.first, sums + slice.end, 0.0F);
    vectorised([&](auto /*lanes*/) {
      for (Index row = 0; row < rows; ++row) {
        for (Index c = slice.first; c < slice.end; ++c) sums[c] += matrix[row * row_stride + c];
      }
    });
  });
}

}  // namespace

Kernel prepare(const Matmul& op, const Context& context) {
  return [op, a = context.floats(op.a.data), b = context.floats(op.b.data), out = context.floats(op.out.data),
          addend = context.floats(op.addend), bias = context.floats(op.bias), relu_mask = context.bytes(op.relu_mask),
          gate_mask = context.bytes(op.gate_mask), a_sums = context.floats(op.a_sums)](void*) {
    for (Index batch = 0; batch < op.batches; ++batch) {
      const Index first = batch * op.out.batch_stride;
      gemm(op.m, op.n, op.k, op.alpha, {a + batch * op.a.batch_stride, op.a.row_stride, op.a.transposed},
           {b + batch * op.b.batch_stride, op.b.row_stride, op.b.transposed},
           addend == nullptr ? nullptr : addend + first, out + first, op.out.row_stride);
    }
    if (a_sums != nullptr) sum_rows(a, op.k, op.m, op.a.row_stride, a_sums);
    if (bias == nullptr && relu_mask == nullptr && gate_mask == nullptr) return;
    const Index mask_stride = mask_row_bits(op.n) / 8;
    for_each_row(op.m, [&](Index row) {
      float* values = out + row * op.out.row_stride;
      if (bias != nullptr) std::transform(values, values + op.n, bias, values, std::plus{});
      if (relu_mask != nullptr) apply_relu(values, op.n, relu_mask + row * mask_stride);
      if (gate_mask != nullptr) apply_gate(values, op.n, gate_mask + row * mask_stride);
    });
  };
}

}  // namespace gpuaccept::models::cpu
