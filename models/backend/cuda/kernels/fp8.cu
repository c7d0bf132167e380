#include "models/backend/cuda/kernels/writers.cuh"

namespace gpuaccept::models::cuda {
namespace {

template <typename Writer>
__global__ void quantise(const __nv_bfloat16* __restrict__ x, Destination to) {
  Writer writer(to);
  for_each_pack<Writer>(to.rows, to.width,
                        [&](Index row, Index column) { writer.put(row, column, load(x + row * to.width + column)); });
  writer.finish();
}

__global__ void rescale(Fp8Scale* scales, Index count) {
  for (Index at = grid_thread(); at < count; at += grid_threads()) {
    Fp8Scale& own = scales[at];
    // Dropping the mantissa leaves between four and eight times the room. The floor keeps its inverse finite.
    const float roomy = fmaxf(8 * own.largest_seen / own.largest_storable, 0x1p-100F);
    if (own.largest_seen > 0) own.scale = __uint_as_float(__float_as_uint(roomy) & 0x7f800000U);
    own.largest_seen = 0;
  }
}

template <typename Writer>
Kernel bind_quantise(const Quantise& op, const Context& context) {
  return bind_kernel(quantise<Writer>, pack_grid<Writer>(op.rows, op.width, context),
                     context.addresses.of<__nv_bfloat16>(op.x),
                     destination_of(op.rows, op.width, {}, op.cast, context));
}

}  // namespace

Kernel prepare(const Quantise& op, const Context& context) {
  return op.cast.plain.type == DType::e5m2 ? bind_quantise<Fp8Writer<__NV_E5M2>>(op, context)
                                           : bind_quantise<Fp8Writer<__NV_E4M3>>(op, context);
}

Kernel prepare(const Rescale& op, const Context& context) {
  const Index count = op.scales.bytes() / static_cast<Index>(sizeof(Fp8Scale));
  return bind_kernel(rescale, grid_for(count, context), context.addresses.of<Fp8Scale>(op.scales), count);
}

}  // namespace gpuaccept::models::cuda
