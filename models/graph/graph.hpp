#pragma once

#include <functional>
#include <string>
#include <vector>

#include "models/graph/op.hpp"

namespace gpuaccept::models {

struct Buffer {
  Index bytes = 0;
  bool persistent = false;  ///< keeps its contents until the next step; see plan_memory
};

/// A tensor that starts as centre + radius x uniform(-1, 1).
struct InitialValues {
  float centre = 0;
  float radius = 0;
  bool padded_channels = false;  ///< see RandomUniform
};

struct Parameter {
  std::string name;
  InitialValues initial;
  Tensor master;            ///< fp32
  Tensor working;           ///< what ops read: `master`, or its 16-bit copy; in a sharded step, perhaps its FP8 copy
  Tensor gradient;          ///< fp32
  Tensor written_gradient;  ///< what backward writes: `gradient`, or 16 bits that are converted for its bucket
  bool of_norm = false;     ///< a few numbers, which stay in fp32
  bool of_router = false;
  int parts = 1;  ///< one on each rank of an expert group. The tensors are this rank's part

  /// Whether a sharded step keeps all of it on every rank, because it is so small.
  bool is_replicated() const { return of_norm || of_router || name.ends_with(".bias"); }
  /// Whether the other ranks of an expert group hold other parts of it.
  bool is_divided() const { return parts > 1; }

  /// Of all its parts, and without the zeros that pad the first convolution.
  Index learnable_count() const {
    return initial.padded_channels ? master.count / image_channels * (image_channels - 1) : master.count * parts;
  }
};

struct Constant {
  Tensor tensor;
  std::function<std::vector<float>()> values;  ///< made when needed, since most graphs are only sized
};

/// Forward and backward of one step, before anything has a place in memory.
struct Graph {
  Precision precision = Precision::fp32;  ///< never fp8, which only some products of a bf16 graph use
  std::vector<Buffer> buffers;
  std::vector<Op> ops;
  std::vector<Parameter> parameters;
  std::vector<Constant> constants;  ///< uploaded at each reset; running statistics start here too
  Tensor state;
  Tensor loss;
  Tensor fp8_scales;         ///< the Fp8Scales that are this rank's own: of activations, gradients and divided weights
  Tensor fp8_weight_scales;  ///< those of the other weights, which are the same on every rank of a group
  float loss_scale = 1;
  Tensor dropped_choices;    ///< see Route::dropped. All layers share it, and a reset clears it
  Index routed_choices = 0;  ///< by all layers
  Index spare_flops = 0;     ///< that the model does not ask for: of recomputed layers, and of the experts' spare rows

  Tensor add_tensor(DType type, Index count, bool persistent = false) {
    buffers.push_back({count * size_of(type), persistent});
    return {static_cast<int>(buffers.size()) - 1, type, count};
  }
};

}  // namespace gpuaccept::models
