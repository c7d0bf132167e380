#include "models/backend/cuda/kernels/writers.cuh"

namespace gpuaccept::models::cuda {
namespace {

__device__ Pack turned(Pack values, const Rotary& op, const float* turns, Index row, Index column) {
  if (!op.is_turned(column)) return values;
  const Pack turn = load(turns + row / op.shape.batch * op.shape.head_width + column % op.shape.head_width);
  for (int i = 0; i < pack_width; i += 2) {
    const float sine = op.backward ? -turn[i + 1] : turn[i + 1];
    const float first = values[i];
    values[i] = first * turn[i] - values[i + 1] * sine;
    values[i + 1] = first * sine + values[i + 1] * turn[i];
  }
  return values;
}

template <typename T>
__global__ void turn_heads(Rotary op, const float* turns, const T* __restrict__ packed, T* __restrict__ qkv) {
  const Index width = op.shape.packed_width();
  for_each_pack<PlainWriter<T>>(op.shape.rows(), width, [&](Index row, Index column) {
    store(qkv + op.place_of(row, column), turned(load(packed + row * width + column), op, turns, row, column));
  });
}

template <typename Writer>
__global__ void turn_gradients_back(Rotary op, const float* turns, const typename Writer::Element* __restrict__ dqkv,
                                    Destination dpacked) {
  Writer writer(dpacked);
  for_each_pack<Writer>(dpacked.rows, dpacked.width, [&](Index row, Index column) {
    writer.put(row, column, turned(load(dqkv + op.place_of(row, column)), op, turns, row, column));
  });
  writer.finish();
}

}  // namespace

Kernel prepare(const Rotary& op, const Context& context) {
  const Addresses& at = context.addresses;
  const Index rows = op.shape.rows();
  const Index width = op.shape.packed_width();
  return with_writer<__NV_E5M2>(op.qkv.type, op.cast, [&]<typename Writer>(Writer*) {
    using T = typename Writer::Element;
    const Grid grid = pack_grid<Writer>(rows, width, context);
    if (!op.backward)
      return bind_kernel(turn_heads<T>, grid, op, at.of<float>(op.turns), at.of<T>(op.packed), at.of<T>(op.qkv));
    return bind_kernel(turn_gradients_back<Writer>, grid, op, at.of<float>(op.turns), at.of<T>(op.qkv),
                       destination_of(rows, width, op.packed, op.cast, context));
  });
}

}  // namespace gpuaccept::models::cuda
