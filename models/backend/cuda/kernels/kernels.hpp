#pragma once

#include "models/backend/addresses.hpp"
#include "models/backend/instruments.hpp"
#include "models/graph/op.hpp"

// The ops that our own kernels run. None adds real numbers atomically, so each gives the same bits every time.
namespace gpuaccept::models::cuda {

struct Context {
  const Addresses& addresses;
  int multiprocessors;
};

Kernel prepare(const NextBatch& op, const Context& context);
Kernel prepare(const RandomUniform& op, const Context& context);
Kernel prepare(const RandomIntegers& op, const Context& context);
Kernel prepare(const BatchNorm& op, const Context& context);
Kernel prepare(const BatchNormBackward& op, const Context& context);
Kernel prepare(const MaxPool& op, const Context& context);
Kernel prepare(const MaxPoolBackward& op, const Context& context);
Kernel prepare(const AveragePool& op, const Context& context);
Kernel prepare(const CausalSoftmax& op, const Context& context);
Kernel prepare(const CausalSoftmaxBackward& op, const Context& context);
Kernel prepare(const Embedding& op, const Context& context);
Kernel prepare(const EmbeddingBackward& op, const Context& context);
Kernel prepare(const LayerNorm& op, const Context& context);
Kernel prepare(const LayerNormBackward& op, const Context& context);
Kernel prepare(const LstmCell& op, const Context& context);
Kernel prepare(const LstmCellBackward& op, const Context& context);
Kernel prepare(const CrossEntropy& op, const Context& context);
Kernel prepare(const Convert& op, const Context& context);
Kernel prepare(const Sgd& op, const Context& context);
Kernel prepare(const AdamW& op, const Context& context);
Kernel prepare(const Rotary& op, const Context& context);
Kernel prepare(const SwiGlu& op, const Context& context);
Kernel prepare(const SwiGluBackward& op, const Context& context);
Kernel prepare(const Quantise& op, const Context& context);
Kernel prepare(const Transpose& op, const Context& context);
Kernel prepare(const Rescale& op, const Context& context);
Kernel prepare(const SumOfRows& op, const Context& context);
Kernel prepare(const Checksum& op, const Context& context);
Kernel prepare(const CheckedUpdate& op, const Context& context);
Kernel prepare(const Glitch& op, const Context& context);
Kernel prepare(const CountDifferences& op, const Context& context);
Kernel prepare(const HeadNorm& op, const Context& context);
Kernel prepare(const HeadNormBackward& op, const Context& context);
Kernel prepare(const Route& op, const Context& context);
Kernel prepare(const RouteBackward& op, const Context& context);
Kernel prepare(const Permute& op, const Context& context);
Kernel prepare(const Combine& op, const Context& context);
Kernel prepare(const CombineBackward& op, const Context& context);
Kernel prepare(const CollectiveOp& op, const Context& context);

/// All of a Matmul but its product and addend, for when cuBLASLt cannot fuse it, or is slower when it does.
Kernel prepare_epilogue(const Matmul& op, const Context& context);

// The instruments' kernels. A scan leaves one total for each of its blocks x scan_threads threads, for the host to add.
inline constexpr int scan_threads = 256;
Kernel bind_pattern_writer(std::uint32_t* words, Index count, Pattern pattern, Index blocks);
Kernel bind_pattern_checker(const std::uint32_t* words, Index count, Pattern pattern, Index blocks,
                            std::uint64_t* totals);
Kernel bind_checksum(const std::uint32_t* words, Index count, Index blocks, std::uint64_t* totals);
Kernel bind_sketch(const void* elements, const Region& region, Index blocks, float* sums);
Kernel bind_copy(void* to, const void* from, Index bytes);
Kernel bind_stopwatch(std::uint64_t* start);
/// Ends when `factor` times as long has passed since the stopwatch ran as had when this began.
Kernel bind_delay(const std::uint64_t* start, double factor);

}  // namespace gpuaccept::models::cuda
