#pragma once

#include <cuda_fp8.h>

#include "models/backend/cuda/kernels/reduce.cuh"

// Where a pass puts its result of [rows, width]: as it is, or also in FP8 both ways round. A thread gives its writer
// the same eight columns of `run` consecutive rows, and every thread calls `finish`.
namespace gpuaccept::models::cuda {

struct Destination {
  Index rows, width;
  void* wide;
  std::uint8_t *plain, *transposed;
  Fp8Scale* scale;
};

template <typename T>
class PlainWriter {
 public:
  using Element = T;
  static constexpr Index run = 1;

  __device__ explicit PlainWriter(const Destination& to) : first_(static_cast<T*>(to.wide)), width_(to.width) {}
  __device__ void put(Index row, Index column, const Pack& values) { store(first_ + row * width_ + column, values); }
  __device__ void finish() {}

 private:
  T* first_;
  Index width_;
};

/// The transposition happens in registers, so it needs no shared memory and suits a kernel of any shape.
template <__nv_fp8_interpretation_t Format>
class Fp8Writer {
 public:
  using Element = __nv_bfloat16;
  static constexpr Index run = fp8_tile;

  __device__ explicit Fp8Writer(const Destination& to) : to_(to), factor_(1 / to.scale->scale) {}

  __device__ void put(Index row, Index column, const Pack& values) {
    if (to_.wide != nullptr) store(static_cast<Element*>(to_.wide) + row * to_.width + column, values);
    std::uint64_t bytes = 0;
#pragma unroll
    for (int i = 0; i < pack_width; i += 2) {
      largest_ = fmaxf(largest_, fmaxf(fabsf(values[i]), fabsf(values[i + 1])));
      const float2 scaled{values[i] * factor_, values[i + 1] * factor_};
      bytes |= std::uint64_t{__nv_cvt_float2_to_fp8x2(scaled, __NV_SATFINITE, Format)} << 8 * i;
    }
    if (to_.plain != nullptr) *reinterpret_cast<std::uint64_t*>(to_.plain + row * to_.width + column) = bytes;
    if (to_.transposed == nullptr) return;
#pragma unroll
    for (int i = 0; i < pack_width; ++i) {
      uint4& latest = columns_[i];  // its last sixteen rows, which each move down a byte
      latest = {latest.x >> 8 | latest.y << 24, latest.y >> 8 | latest.z << 24, latest.z >> 8 | latest.w << 24,
                latest.w >> 8 | static_cast<unsigned>(bytes >> 8 * i) << 24};
      if (row % run == run - 1)
        *reinterpret_cast<uint4*>(to_.transposed + (column + i) * to_.rows + row + 1 - run) = latest;
    }
  }

  /// Floats that are not negative have the order of their bits, and a maximum is the same in any order.
  __device__ void finish() {
    const float largest = warp_max(largest_);
    if (warp_lane() == 0 && largest > to_.scale->largest_seen)
      atomicMax(reinterpret_cast<unsigned*>(&to_.scale->largest_seen), __float_as_uint(largest));
  }

 private:
  Destination to_;
  float factor_;
  float largest_ = 0;
  uint4 columns_[pack_width] = {};
};

inline Destination destination_of(Index rows, Index width, const Tensor& wide, const Fp8Cast& cast,
                                  const Context& context) {
  const Addresses& at = context.addresses;
  return {rows,
          width,
          at.of(wide),
          at.of<std::uint8_t>(cast.plain),
          at.of<std::uint8_t>(cast.transposed),
          at.of<Fp8Scale>(cast.scale)};
}

/// Calls `make` with a null pointer to the writer that a pass on `type` needs.
template <__nv_fp8_interpretation_t Format, typename Make>
Kernel with_writer(DType type, const Fp8Cast& cast, const Make& make) {
  if (cast) return make(static_cast<Fp8Writer<Format>*>(nullptr));
  return with_type(type, [&]<typename T>(T) { return make(static_cast<PlainWriter<T>*>(nullptr)); });
}

// For a pass in which each pack of [rows, width] is independent of the others.

template <typename Writer>
Grid pack_grid(Index rows, Index width, const Context& context) {
  return grid_for(rows / Writer::run * (width / pack_width), context);
}

template <typename Writer, typename Visit>
__device__ void for_each_pack(Index rows, Index width, const Visit& visit) {
  for (Index at = grid_thread() * pack_width; at < rows / Writer::run * width; at += grid_threads() * pack_width) {
    const Index first_row = at / width * Writer::run;
#pragma unroll 1
    for (Index row = first_row; row < first_row + Writer::run; ++row) visit(row, at % width);
  }
}

}  // namespace gpuaccept::models::cuda
