#pragma once

#include <vector>

#include "models/backend/backend.hpp"
#include "models/backend/cpu/gemm.hpp"
#include "models/backend/cpu/loops.hpp"

namespace gpuaccept::models::cpu {

/// Memory that the compute lane's ops share. It grows while ops are prepared, so kernels ask for it as they run.
class Scratch {
 public:
  void reserve(Index floats) {
    if (floats + alignment > std::ssize(storage_)) storage_.resize(floats + alignment);
  }
  float* data() {
    void* start = storage_.data();
    std::size_t space = storage_.size() * sizeof(float);
    return static_cast<float*>(std::align(alignment * sizeof(float), 0, start, space));
  }
  static constexpr Index alignment = 16;  ///< floats in a cache line

 private:
  std::vector<float> storage_;
};

/// A row of `count` zeros that stands in for an absent operand, so that inner loops have no branches.
struct OptionalRows {
  OptionalRows(const float* rows, Index count) : rows_(rows), zeros_(count) {}
  const float* at(Index row) const { return rows_ == nullptr ? zeros_.data() : rows_ + row * std::ssize(zeros_); }

 private:
  const float* rows_;
  std::vector<float> zeros_;
};

struct Context {
  const Addresses& addresses;
  Scratch& scratch;

  float* floats(const Tensor& tensor) const {
    if (tensor && tensor.type != DType::f32) throw std::logic_error("the CPU back end computes in fp32 only");
    return addresses.of<float>(tensor);
  }
  std::uint8_t* bytes(const Tensor& tensor) const { return addresses.of<std::uint8_t>(tensor); }
  std::int32_t* integers(const Tensor& tensor) const { return addresses.of<std::int32_t>(tensor); }
};

Kernel prepare(const NextBatch& op, const Context& context);
Kernel prepare(const RandomUniform& op, const Context& context);
Kernel prepare(const RandomIntegers& op, const Context& context);
Kernel prepare(const Convolution& op, const Context& context);
Kernel prepare_forward_by_patches(const Convolution& op, const Context& context);
bool suits_winograd(const Window& window);
Kernel prepare_by_winograd(const Convolution& op, const Context& context);
Kernel prepare_filter_gradient(const Convolution& op, const Context& context);
Kernel prepare(const BatchNorm& op, const Context& context);
Kernel prepare(const BatchNormBackward& op, const Context& context);
Kernel prepare(const MaxPool& op, const Context& context);
Kernel prepare(const MaxPoolBackward& op, const Context& context);
Kernel prepare(const AveragePool& op, const Context& context);
Kernel prepare(const Matmul& op, const Context& context);
Kernel prepare(const Attention& op, const Context& context);
Kernel prepare(const AttentionBackward& op, const Context& context);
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

template <typename Kind>
concept Fp8Op = std::same_as<Kind, Quantise> || std::same_as<Kind, Transpose> || std::same_as<Kind, Rescale> ||
    std::same_as<Kind, SumOfRows>;

Kernel prepare(const Fp8Op auto& /*op*/, const Context& /*context*/) {
  throw std::logic_error("the CPU back end computes in fp32 only");
}

}  // namespace gpuaccept::models::cpu
