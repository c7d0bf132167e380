#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "models/graph/builder.hpp"

namespace gpuaccept::models {

/// A model's dimensions by the names that --shape takes: "layers", "width", "heads"...
using Sizes = std::map<std::string, Index>;

/// One GPU's share of a step.
struct ModelShape {
  bool tiny = false;  ///< every kind of layer, but few and narrow
  Index batch = 0;
  Index classes = 0;     ///< for a language model, the vocabulary
  Index seq_length = 0;  ///< 0 for a model of images
  Sizes sizes;           ///< empty for a model whose dimensions are fixed

  /// 0 for a size that the model lacks.
  Index size(const std::string& name) const { return sizes.contains(name) ? sizes.at(name) : 0; }
  Index layers() const { return size("layers"); }
  Index experts() const { return size("experts"); }
};

enum class Optimiser : std::uint8_t { sgd, adamw };

struct Model {
  std::string name;
  ModelShape full;
  ModelShape tiny;
  Precision default_precision;  ///< on Ampere and later
  /// How far rounding alone may move one parameter's gradient, as a share of its length; docs/testing.md has the
  /// measurements. None for a model that magnifies rounding until such gradients cannot be compared.
  std::optional<double> gradient_tolerance;
  void (*define)(Builder&, const ModelShape&);
  Optimiser optimiser = Optimiser::sgd;
  double learning_rate = 0.01;
  bool has_convolutions = false;
  bool has_fp8 = false;
  bool sharded_by_default = false;
  std::string built_on;  ///< another model, all of whose kinds of layer this one has too

  bool takes(Precision precision) const { return precision != Precision::fp8 || has_fp8; }
  /// Models with convolutions cannot be sharded: cuDNN gives their weight gradients in 16 bits, and a sharded layer's
  /// are written in fp32.
  bool can_be_sharded() const { return !has_convolutions; }
  /// Such a model is a stack of like layers, which can be reshaped and recomputed.
  bool has_sizes() const { return !full.sizes.empty(); }
};

Model resnet50();
Model transformer();
Model lstm();
Model llama();
Model llama_70b();
Model qwen3_30b();

/// One model for each definition, which is all that a test of the tiny models needs.
inline std::vector<Model> all_models() { return {resnet50(), transformer(), lstm(), llama(), qwen3_30b()}; }

/// Those, and their other sizes.
inline std::vector<Model> offered_models() {
  std::vector<Model> models = all_models();
  models.push_back(llama_70b());
  return models;
}

Index largest_divisor_of(Index whole, Index at_most);

/// Why no model can have these sizes, with a value that would do; empty if they are sound.
std::string problem_with(const Sizes& sizes);

}  // namespace gpuaccept::models
