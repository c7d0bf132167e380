#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include <cudnn.h>

#include "models/graph/op.hpp"

// Plans cuDNN graphs. Nothing here allocates device memory, so tests plan for GPUs that they do not have.
namespace gpuaccept::models::cuda {

/// The GPU to plan for: a live handle, or else cuDNN's JSON description of one.
struct CudnnTarget {
  cudnnHandle_t handle = nullptr;
  std::string description;
  int compute_capability = 0;
  bool deterministic = false;
};

/// The graphs' names for their tensors.
namespace uid {
enum : std::int64_t { input = 1, filter, output, query, key, value, log_sum_exp, doutput, dquery, dkey, dvalue };
}

using CudnnPointers = std::unordered_map<std::int64_t, void*>;

class CudnnGraph {
 public:
  CudnnGraph(const Convolution& op, const CudnnTarget& target);
  CudnnGraph(const Attention& op, const CudnnTarget& target);
  CudnnGraph(const AttentionBackward& op, const CudnnTarget& target);
  ~CudnnGraph();

  /// 0 if cuDNN has no engine for the graph; `last_refusal` then says why.
  int candidate_count() const;
  /// Compiles a candidate's plan. False if that fails, or if the plan needs more than `workspace_bytes`.
  bool build(int candidate, Index workspace_bytes);
  const std::string& last_refusal() const;

  /// Launches a built plan on the handle's stream.
  void execute(int candidate, cudnnHandle_t handle, CudnnPointers& pointers, void* workspace) const;

 private:
  struct Frontend;  // keeps cudnn-frontend, which takes minutes to compile, in one file
  std::unique_ptr<Frontend> frontend_;
};

}  // namespace gpuaccept::models::cuda
