#include <algorithm>

#include <oneapi/dnnl/dnnl.hpp>

#include "models/backend/cpu/kernels.hpp"

namespace gpuaccept::models::cpu {

void gemm(Index m, Index n, Index k, float alpha, Operand a, Operand b, float beta, float* out, Index out_stride) {
  dnnl::error::wrap_c_api(dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, alpha, a.data,
                                     a.row_stride, b.data, b.row_stride, beta, out, out_stride),
                          "oneDNN could not multiply two matrices");
}

Kernel prepare(const Matmul& op, const Context& context) {
  return [op, a = context.floats(op.a.data), b = context.floats(op.b.data), out = context.floats(op.out.data),
          addend = context.floats(op.addend), bias = context.floats(op.bias), relu_mask = context.bytes(op.relu_mask),
          gate_mask = context.bytes(op.gate_mask), a_sums = context.floats(op.a_sums)](void*) {
    if (addend != nullptr) std::copy_n(addend, op.addend.count, out);
    for (Index batch = 0; batch < op.batches; ++batch) {
      gemm(op.m, op.n, op.k, op.alpha, {a + batch * op.a.batch_stride, op.a.row_stride, op.a.transposed},
           {b + batch * op.b.batch_stride, op.b.row_stride, op.b.transposed}, addend != nullptr ? 1 : 0,
           out + batch * op.out.batch_stride, op.out.row_stride);
    }
    const Index mask_stride = mask_row_bits(op.n) / 8;
    for (Index row = 0; row < op.m; ++row) {
      float* values = out + row * op.out.row_stride;
      if (bias != nullptr) std::transform(values, values + op.n, bias, values, std::plus{});
      if (relu_mask != nullptr) apply_relu(values, op.n, relu_mask + row * mask_stride);
      if (gate_mask != nullptr) apply_gate(values, op.n, gate_mask + row * mask_stride);
    }
    if (a_sums == nullptr) return;
    std::fill_n(a_sums, op.m, 0.0F);
    for (Index row = 0; row < op.k; ++row) {
      std::transform(a_sums, a_sums + op.m, a + row * op.a.row_stride, a_sums, std::plus{});
    }
  };
}

}  // namespace gpuaccept::models::cpu
