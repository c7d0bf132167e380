#pragma once

#include <functional>
#include <map>
#include <optional>

#include "models/graph/graph.hpp"

namespace gpuaccept::models {

/// An activation: [batch, size, size, width] for images, [size, batch, width] for sequences, else [batch, width].
struct Value {
  Tensor tensor;
  Index batch = 0;
  Index size = 1;
  Index width = 0;
  bool is_data = false;  ///< needs no gradient
  Tensor relu_mask;      ///< of the linear layer that made it; its consumer's backward applies it

  Index row_stride() const { return round_up(width, pack_width); }
  Index rows() const { return tensor.count / row_stride(); }
};

/// What a layer does to its result in the same pass: first the sum, then the ReLU.
struct Fused {
  std::optional<Value> add;
  bool relu = false;
  bool bias = true;     ///< of a linear layer
  bool fp8 = true;      ///< whether it may multiply in FP8, which is too coarse for logits
  bool router = false;  ///< its few weights are neither sharded nor cast to FP8
};

/// What an embedding adds to tell a token's place.
enum class Positions : std::uint8_t { none, sinusoidal };

/// How a rank runs a model. None of it changes what the model computes.
struct Recipe {
  bool recompute = false;  ///< see Builder::layer()
  int expert_ranks = 1;    ///< how many ranks divide each layer's experts among them
  RankGroup expert_group;  ///< those ranks
};

/// How the rows of a rank's experts lie. A product between two forms costs no more than any other.
enum class ExpertRows : std::uint8_t {
  interleaved,  ///< [row, expert, width], as they travel: see RoutingShape
  stacked,      ///< [expert, row, width], which a pass over rows can cast to FP8 both ways round
};

/// Turns layers into ops. Each layer emits its forward op and leaves its gradient rule on a tape.
class Builder {
 public:
  Builder(Precision precision, bool fused_attention, const Recipe& recipe = {});
  Builder(const Builder&) = delete;  // the tape points back at this builder
  Builder& operator=(const Builder&) = delete;

  // A new batch of these is made on the device at each step.
  Value random_images(Index batch, Index size);
  /// `count` numbers below `limit`, from place `first` on in one sequence: shifted tokens are their own labels.
  Tensor random_integers(Index count, Index limit, Index first = 0);

  /// Calls `body`. When recomputing, only `x` is kept, and the backward pass calls `body` again. So `body` must own
  /// what it captures, and end in an op whose gradient rule does not need its result.
  Value layer(const Value& x, const std::function<Value(const Value&)>& body);

  // image_layers.cpp
  Value convolution(const std::string& name, const Value& x, Index out_channels, Index kernel, Index stride);
  Value batch_norm(const std::string& name, const Value& x, const Fused& fused = {});
  Value max_pool(const Value& x, Index kernel, Index stride);
  Value average_pool(const Value& x);

  // dense_layers.cpp
  Value embedding(const std::string& name, const Tensor& tokens, Index batch, Index vocabulary, Index width,
                  Positions positions);
  Value linear(const std::string& name, const Value& x, Index out_width, const Fused& fused = {});
  Value layer_norm(const std::string& name, const Value& x) { return normalise(name, x, true); }
  Value rms_norm(const std::string& name, const Value& x) { return normalise(name, x, false); }
  /// Halves the width.
  Value swiglu(const Value& x);
  void cross_entropy(const Value& logits, const Tensor& labels);

  // attention_layers.cpp
  Value causal_attention(const Value& qkv, Index heads);
  /// With RoPE. A row of `packed` has `heads` queries, then `kv_heads` keys, then as many values.
  Value rotary_attention(const Value& packed, Index heads, Index kv_heads);
  /// RMSNorm of each query and key in such a row.
  Value head_norm(const std::string& name, const Value& packed, Index heads, Index kv_heads);

  // expert_layers.cpp
  /// Sends each token to the `top_k` experts with the largest logits.
  Routes route(const Value& logits, Index top_k);
  /// Gives each expert its tokens, in interleaved rows.
  Value permute(const Value& x, const Routes& routes);
  /// Trades interleaved rows with the other ranks of the expert group: there, and by a second call back again.
  Value all_to_all(const Value& rows);
  /// A linear layer for each of this rank's experts. `x` has the form of rows that the result has not.
  Value expert_linear(const std::string& name, const Value& x, Index out_width, ExpertRows result,
                      const Routes& routes);
  /// Adds each token's rows, by the router's weights, to `residual`.
  Value combine(const Value& rows, const Routes& routes, const Value& residual);

  // recurrent_layers.cpp
  /// As torch.nn.LSTM computes it, from a state of zeros.
  Value lstm(const std::string& name, const Value& x, Index width);

  /// Emits the backward pass.
  void differentiate();
  Graph& graph() { return graph_; }

  /// A tensor of activations, in the graph's precision.
  Tensor activations(Index count) { return graph_.add_tensor(storage_type(graph_.precision), count); }
  void add_gradient(const Value& value, const Tensor& gradient);
  /// The addends of a value's gradient, one for each consumer so far. The op that takes them sums them as it reads.
  std::pair<Tensor, Tensor> take_gradients(const Value& value);
  /// For an op that cannot sum.
  Tensor take_gradient(const Value& value);

 private:
  enum class Storage : std::uint8_t { fp32, narrow_weights, narrow_weights_and_gradient, of_router, of_experts };
  /// While a layer is recomputed, it returns the parameter that has that name already.
  Parameter add_parameter(const std::string& name, Index count, InitialValues initial, Storage storage);
  Tensor add_constant(Index count, std::function<std::vector<float>()> values);
  Tensor floats(Index count) { return graph_.add_tensor(DType::f32, count); }
  Tensor raw_bytes(Index count) { return graph_.add_tensor(DType::u8, count); }
  void emit(const Op& op) { graph_.ops.push_back(op); }
  Value normalise(const std::string& name, const Value& x, bool centred);
  Value attend(const AttentionShape& shape, const Value& qkv);
  void emit_fused_attention(const AttentionShape& shape, const Value& qkv, const Value& y);
  void emit_unfused_attention(const AttentionShape& shape, const Value& qkv, const Value& y);

  // fp8_products.cpp
  /// Takes the products for the gradients of a linear layer's input and of its weights.
  using GradientEmitter = std::function<void(Matmul, Matmul)>;
  /// Emits a linear layer's forward product, in FP8 if it may be and the graph is. The result does so for the other
  /// two.
  GradientEmitter emit_product(const Matmul& product, const Parameter& weight, bool may_use_fp8);
  GradientEmitter emit_in_fp8(Matmul product, const Parameter& weight);
  Fp8Cast cast_weights(const Parameter& weight, Index width);
  /// Lengthens `all`, which is one of the graph's two lists of scales, and returns the new one.
  Tensor add_fp8_scale(Tensor& all, DType type, float first_scale);
  Fp8Cast cast_both_ways(const Matrix& x, DType type, float first_scale);
  void finish_fp8();

  Graph graph_;
  bool fused_attention_;
  bool fp8_;
  Recipe recipe_;
  bool recomputing_ = false;
  std::map<int, Fp8Cast> fp8_weights_;                  ///< by the buffer of their 16-bit form
  std::map<int, std::vector<float>> first_fp8_scales_;  ///< by the buffer of their list
  float gradient_size_ = 1;                             ///< a power of two near the largest of the loss's gradient
  Tensor rotary_turns_;                                 ///< which all layers share
  std::vector<std::function<void()>> tape_;
  std::map<int, std::vector<Tensor>> gradients_;  ///< by the value's buffer
};

}  // namespace gpuaccept::models
