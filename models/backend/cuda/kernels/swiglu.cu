#include "models/backend/cuda/kernels/writers.cuh"

namespace gpuaccept::models::cuda {
namespace {

__device__ float openness(float gate) { return 1 / (1 + expf(-gate)); }

template <typename Writer>
__global__ void swiglu(const typename Writer::Element* __restrict__ x, Destination y) {
  Writer writer(y);
  for_each_pack<Writer>(y.rows, y.width, [&](Index row, Index column) {
    const Pack gates = load(x + 2 * row * y.width + column);
    Pack values = load(x + (2 * row + 1) * y.width + column);
    for (int i = 0; i < pack_width; ++i) values[i] *= gates[i] * openness(gates[i]);
    writer.put(row, column, values);
  });
  writer.finish();
}

template <typename Writer>
__global__ void swiglu_gradients(const typename Writer::Element* __restrict__ x,
                                 const typename Writer::Element* __restrict__ dy, Destination dx) {
  const Index width = dx.width / 2;
  Writer dgates(dx);
  Writer dups(dx);
  for_each_pack<Writer>(dx.rows, width, [&](Index row, Index column) {
    const Pack gates = load(x + row * dx.width + column);
    Pack dgate = load(x + row * dx.width + width + column);
    Pack dup = load(dy + row * width + column);
    for (int i = 0; i < pack_width; ++i) {
      const float open = openness(gates[i]);
      dgate[i] *= dup[i] * open * (1 + gates[i] * (1 - open));
      dup[i] *= open * gates[i];
    }
    dgates.put(row, column, dgate);
    dups.put(row, width + column, dup);
  });
  dgates.finish();
  dups.finish();
}

}  // namespace

Kernel prepare(const SwiGlu& op, const Context& context) {
  return with_writer<__NV_E4M3>(op.x.type, op.cast, [&]<typename Writer>(Writer*) {
    return bind_kernel(swiglu<Writer>, pack_grid<Writer>(op.rows, op.width, context),
                       context.addresses.of<typename Writer::Element>(op.x),
                       destination_of(op.rows, op.width, op.y, op.cast, context));
  });
}

Kernel prepare(const SwiGluBackward& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_writer<__NV_E5M2>(op.x.type, op.cast, [&]<typename Writer>(Writer*) {
    using T = typename Writer::Element;
    return bind_kernel(swiglu_gradients<Writer>, pack_grid<Writer>(op.rows, op.width, context), at.of<T>(op.x),
                       at.of<T>(op.dy), destination_of(op.rows, 2 * op.width, op.dx, op.cast, context));
  });
}

}  // namespace gpuaccept::models::cuda
