#include "models/backend/cuda/kernels/reduce.cuh"

namespace gpuaccept::models::cuda {
namespace {

template <typename T>
__global__ void embed(const std::int32_t* __restrict__ tokens, const T* __restrict__ table,
                      const float* __restrict__ positions, Index rows, Index batch, Index width, T* __restrict__ y) {
  for (Index at = grid_thread() * pack_width; at < rows * width; at += grid_threads() * pack_width) {
    const Index row = at / width;
    const Index column = at - row * width;
    Pack values = load(table + tokens[row] * width + column);
    if (positions != nullptr) values += load(positions + row / batch * width + column);
    store(y + at, values);
  }
}

/// A warp owns 256 columns of one word, and searches all the tokens for that word. The tokens stay in the cache, and
/// in return nothing is zeroed, sorted or added atomically.
template <typename T>
__global__ void gather_word_gradients(const std::int32_t* __restrict__ tokens, const T* __restrict__ dy, Index rows,
                                      Index words, Index width, float* __restrict__ dtable) {
  const Index word = grid_thread() / warp_threads;
  if (word >= words) return;
  const Index column = (static_cast<Index>(blockIdx.y) * warp_threads + warp_lane()) * pack_width;
  Pack sum{};
  for (Index first = 0; first < rows; first += warp_threads) {
    const Index row = first + warp_lane();
    for (unsigned found = __ballot_sync(whole_warp, row < rows && tokens[row] == word); found != 0;
         found &= found - 1) {
      if (column < width) sum += load(dy + (first + __ffs(static_cast<int>(found)) - 1) * width + column);
    }
  }
  if (column < width) store(dtable + word * width + column, sum);
}

}  // namespace

Kernel prepare(const Embedding& op, const Context& context) {
  const Addresses& at = context.addresses;
  return with_type(op.y.type, [&]<typename T>(T) {
    return bind_kernel(embed<T>, grid_for(op.y.count / pack_width, context), at.of<std::int32_t>(op.tokens),
                       at.of<T>(op.table), at.of<float>(op.positions), op.tokens.count, op.batch, op.width,
                       at.of<T>(op.y));
  });
}

Kernel prepare(const EmbeddingBackward& op, const Context& context) {
  const Addresses& at = context.addresses;
  const Index words = op.dtable.count / op.width;
  const dim3 blocks{static_cast<unsigned>(divide_up(words, block_warps)),
                    static_cast<unsigned>(divide_up(op.width / pack_width, warp_threads))};
  return with_type(op.dy.type, [&]<typename T>(T) {
    return bind_kernel(gather_word_gradients<T>, blocks, block_threads, at.of<std::int32_t>(op.tokens), at.of<T>(op.dy),
                       op.tokens.count, words, op.width, at.of<float>(op.dtable));
  });
}

}  // namespace gpuaccept::models::cuda
