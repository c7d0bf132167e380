#pragma once

#include <functional>

#include "models/backend/addresses.hpp"
#include "models/graph/op.hpp"

// The ops that our own kernels run. None uses atomics, so each gives the same bits every time.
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
Kernel prepare(const CrossEntropy& op, const Context& context);
Kernel prepare(const Widen& op, const Context& context);
Kernel prepare(const Sgd& op, const Context& context);

/// All of a Matmul but its product and addend, for when cuBLASLt cannot fuse it, or is slower when it does.
Kernel prepare_epilogue(const Matmul& op, const Context& context);

}  // namespace gpuaccept::models::cuda
