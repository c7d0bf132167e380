#pragma once

#include <compare>
#include <variant>

#include "models/graph/collective_op.hpp"
#include "models/graph/expert_ops.hpp"
#include "models/graph/random.hpp"
#include "models/graph/step_checks.hpp"
#include "models/graph/tensor.hpp"

// One op is one fused library call, or the few kernels of one fused pass. Everything is row-major: images are
// [batch, height, width, channels], and sequences are [position, batch, width]. `dx` is the loss's gradient for `x`.
// An op writes all of its outputs, so nothing is ever zeroed first.
namespace gpuaccept::models {

/// Red, green and blue, and a channel of zeros that lets the first convolution use tensor cores.
inline constexpr int image_channels = 4;

struct NextBatch {
  Tensor state;
};

/// out = centre + radius x uniform(-1, 1).
struct RandomUniform {
  Tensor out;
  Tensor state;  ///< optional; see random_key
  std::uint64_t key = 0;
  float centre = 0;
  float radius = 0;
  bool padded_channels = false;  ///< the last of every `image_channels` values is zero
  Index first = 0;               ///< the position of out[0] in the sequence of numbers
};

/// out[i] = the number at position `first + i` of a sequence in [0, limit).
struct RandomIntegers {
  Tensor out;
  Tensor state;
  std::uint64_t key = 0;
  std::int32_t limit = 1;
  Index first = 0;
};

/// A square window that slides over square images, padded so that stride 1 keeps their size.
struct Window {
  Index batch = 0;
  Index in_size = 0;
  Index in_channels = 0;
  Index out_channels = 0;
  Index kernel = 0;
  Index stride = 0;

  constexpr Index padding() const { return kernel / 2; }
  constexpr Index out_size() const { return (in_size + 2 * padding() - kernel) / stride + 1; }
  auto operator<=>(const Window&) const = default;
};

/// Cross-correlation, or one of its two gradients. Each pass computes one of the three tensors from the other two.
struct Convolution {
  enum class Pass : std::uint8_t { forward, input_gradient, filter_gradient };
  Pass pass = Pass::forward;
  Window window;
  Precision precision = Precision::fp32;
  Tensor input;   ///< x, or dx
  Tensor filter;  ///< [out_channels, kernel, kernel, in_channels]: the weights, or their gradient
  Tensor output;  ///< y, or dy
};

inline constexpr float norm_epsilon = 1e-5F;
inline constexpr float running_statistics_rate = 0.1F;

/// y = normalise(x) x scale + shift, then + residual, then ReLU. Statistics are over rows, for each channel.
struct BatchNorm {
  Index rows = 0;
  Index channels = 0;
  Tensor x, scale, shift;
  Tensor residual;  ///< optional
  Tensor y;
  Tensor relu_mask;   ///< optional, and asks for the ReLU: bit i % 8 of byte i / 8 says that y[i] > 0
  Tensor statistics;  ///< [2, channels]: mean, and 1 / standard deviation
  Tensor running;     ///< [2, channels]: moving mean and unbiased variance, updated in place
};

struct BatchNormBackward {
  Index rows = 0;
  Index channels = 0;
  Tensor x, scale, statistics, relu_mask, dy;
  Tensor second_dy;  ///< optional: added to dy, where y had two consumers
  Tensor dx, dscale, dshift;
  Tensor dresidual;  ///< optional
};

struct MaxPool {
  Window window;
  Tensor x, y;
  Tensor winner;  ///< for each y, the first place in its window (row x kernel + column) that holds the maximum
};

struct MaxPoolBackward {
  Window window;
  Tensor winner, dy, second_dy, dx;
};

/// The mean of [batch, pixels, channels] over pixels, or its gradient.
struct AveragePool {
  bool backward = false;
  Index batch = 0;
  Index pixels = 0;
  Index channels = 0;
  Tensor images, means;
};

/// Each side of an FP8 matrix is a multiple of this, as cuBLASLt demands.
inline constexpr int fp8_tile = 16;

/// One FP8 tensor's record on the device. A pass can cast as it writes because the scale comes from the step before.
struct Fp8Scale {
  float scale = 1;  ///< a power of two, by which the stored numbers are multiplied
  float largest_seen = 0;
  float largest_storable = 0;
  float padding = 0;
};

/// FP8 forms of a pass's result of [rows, width]. Before Blackwell, cuBLASLt sums FP8 only along rows, so a linear
/// layer's three products need each factor both ways round.
struct Fp8Cast {
  Tensor plain, transposed;  ///< either may be absent
  Tensor scale;              ///< an Fp8Scale

  explicit operator bool() const { return static_cast<bool>(scale); }
};

/// For what a library wrote. Our own passes carry their Fp8Cast themselves.
struct Quantise {
  Index rows = 0;
  Index width = 0;
  Tensor x;
  Fp8Cast cast;
};

/// FP8 numbers of [rows, width] into [width, rows], under the same scale.
struct Transpose {
  Index rows = 0;
  Index width = 0;
  Tensor from, to;
};

/// Sets every Fp8Scale for the next step, with room for its largest value to grow fourfold.
struct Rescale {
  Tensor scales;
};

/// A bias's gradient, where the product cannot give it.
struct SumOfRows {
  Index rows = 0;
  Tensor x, sum;
};

struct Matrix {
  Tensor data;
  Index row_stride = 0;  ///< as stored, before any transposition
  Index batch_stride = 0;
  bool transposed = false;
  Tensor scale;  ///< the Fp8Scale of FP8 data

  Matrix transpose() const { return {data, row_stride, batch_stride, !transposed, scale}; }
};

/// A matrix's ReLU mask has rows of this many bits, as cuBLASLt demands.
constexpr Index mask_row_bits(Index columns) { return round_up(columns, 128); }

/// out[m, n] = alpha x a[m, k] b[k, n], then the optional parts in the order listed.
struct Matmul {
  Precision precision = Precision::fp32;
  Index m = 0;
  Index n = 0;
  Index k = 0;
  Index batches = 1;
  float alpha = 1;
  Matrix a, b, out;
  Tensor addend;     ///< laid out as `out`
  Tensor bias;       ///< [n]
  Tensor relu_mask;  ///< written, and asks for a ReLU
  Tensor gate_mask;  ///< read: `out` is zero where its bit is clear, which is the gradient of a ReLU
  Tensor a_sums;     ///< [m], written: the sums of `a`, which must be transposed, over k. This is a bias's gradient
  bool fast_accumulation = false;  ///< FP8 sums stay in the tensor cores' fewer bits, which a forward pass can bear
};

/// Where the queries, the keys or the values lie in `qkv`. All heads of all positions and samples are one stride apart.
struct HeadLayout {
  Index first = 0;
  Index heads = 0;
  Index stride = 0;
};

enum class Projection : std::uint8_t { query, key, value };

struct AttentionShape {
  Index positions = 0;
  Index batch = 0;
  Index heads = 0;
  Index head_width = 0;
  Index kv_heads = heads;  ///< each serves `group()` consecutive heads of queries

  constexpr Index group() const { return heads / kv_heads; }
  constexpr Index rows() const { return positions * batch; }
  constexpr Index packed_width() const { return (heads + 2 * kv_heads) * head_width; }
  /// `qkv` is [position, batch, head, 3, head_width]. With groups it is all the queries, and then
  /// [position, batch, kv_head, 2, head_width].
  constexpr HeadLayout layout_of(Projection part) const {
    const auto number = static_cast<Index>(part);
    if (group() == 1) return {number * head_width, heads, 3 * head_width};
    if (part == Projection::query) return {0, heads, head_width};
    return {(rows() * heads + number - 1) * head_width, kv_heads, 2 * head_width};
  }
  auto operator<=>(const AttentionShape&) const = default;
};

/// RoPE: turns each pair of a query's or a key's neighbouring values by its position's angle, on the way from `packed`
/// to `qkv`. The gradient goes the other way, and turns back.
struct Rotary {
  bool backward = false;
  AttentionShape shape;
  Tensor turns;   ///< fp32 [position, head_width / 2, 2]: cosine and sine
  Tensor packed;  ///< [position, batch, packed_width]: the queries, the keys, and the values
  Tensor qkv;
  Fp8Cast cast;  ///< of `packed`, when backward

  constexpr bool is_turned(Index column) const { return column < (shape.heads + shape.kv_heads) * shape.head_width; }
  /// Where an element of `packed` is in `qkv`.
  constexpr Index place_of(Index row, Index column) const {
    const Index head = column / shape.head_width;
    const bool query = head < shape.heads;
    const HeadLayout part = shape.layout_of(query               ? Projection::query
                                            : is_turned(column) ? Projection::key
                                                                : Projection::value);
    return part.first + (row * part.heads + (query ? head : (head - shape.heads) % shape.kv_heads)) * part.stride +
           column % shape.head_width;
  }
};

/// Causal attention that never stores its matrix.
struct Attention {
  AttentionShape shape;
  Tensor qkv;
  Tensor y;            ///< [position, batch, head, head_width]
  Tensor log_sum_exp;  ///< [batch, head, position], of the scaled scores
};

struct AttentionBackward {
  AttentionShape shape;
  Tensor qkv, y, log_sum_exp, dy, dqkv;
};

/// Softmax of [matrices, positions, row_stride], where row i sees columns 0 to i. The other columns become zero.
struct CausalSoftmax {
  Index matrices = 0;
  Index positions = 0;
  Index row_stride = 0;
  Tensor x, y;
};

struct CausalSoftmaxBackward {
  Index matrices = 0;
  Index positions = 0;
  Index row_stride = 0;
  Tensor y, dy, dx;
};

/// y[position, batch] = table[tokens[position, batch]] + positions[position], which are optional.
struct Embedding {
  Index batch = 0;
  Index width = 0;
  Tensor tokens, table, positions, y;
};

struct EmbeddingBackward {
  Index width = 0;
  Tensor tokens, dy, dtable;
};

// In a pass that has a `cast`, the 16-bit result is absent if nothing else reads it.

/// A block of threads holds a whole row.
inline constexpr int widest_norm = 8192;

/// With no `shift` it is RMSNorm, which takes the mean to be zero.
struct LayerNorm {
  Index rows = 0;
  Index width = 0;
  Tensor x, scale, shift, y;
  Tensor statistics;  ///< [rows, 2]: mean, and 1 / standard deviation
  Fp8Cast cast;       ///< of y
};

struct LayerNormBackward {
  Index rows = 0;
  Index width = 0;
  Tensor x, scale, statistics, dy, dx, dscale, dshift;
  Tensor residual_dx;  ///< optional: what x's other consumer gave it, which is added to dx
  Fp8Cast cast;        ///< of dx
};

/// RMSNorm of each query and each key by itself, in rows that are laid out as Rotary::packed. Values pass unchanged.
struct HeadNorm {
  AttentionShape shape;  ///< its `head_width` is a power of two, from 8 to 256
  Tensor x, query_scale, key_scale, y;
};

/// It finds each head's length again, which costs less than reading it.
struct HeadNormBackward {
  AttentionShape shape;
  Tensor x, query_scale, key_scale, dy, dx, dquery_scale, dkey_scale;
};

/// y = gate x sigmoid(gate) x up.
struct SwiGlu {
  Index rows = 0;
  Index width = 0;
  Tensor x;  ///< [rows, 2, width]: gate and up
  Tensor y;
  Fp8Cast cast;  ///< of y
};

struct SwiGluBackward {
  Index rows = 0;
  Index width = 0;
  Tensor x, dy, dx;
  Fp8Cast cast;  ///< of dx
};

/// One position of an LSTM. With s for the sigmoid:
/// cell = s(forget) x earlier_cell + s(input) x tanh(candidate), and hidden = s(output) x tanh(cell).
struct LstmCell {
  Index width = 0;
  Tensor gates;         ///< [batch, 4, width]: input, forget, candidate and output, before their activations
  Tensor earlier_cell;  ///< absent at the first position
  Tensor cell;          ///< fp32, since it sums over the whole sequence
  Tensor hidden;
};

/// It computes the activations and the cell again, which costs less than reading them.
struct LstmCellBackward {
  Index width = 0;
  Tensor gates, earlier_cell, dhidden;
  Tensor dcell;  ///< fp32, from the next position; absent at the last
  Tensor dgates;
  Tensor earlier_dcell;  ///< may be `dcell`
};

/// The mean loss over rows, and the gradient of loss x loss_scale.
struct CrossEntropy {
  Index rows = 0;
  Index classes = 0;
  Index row_stride = 0;
  float loss_scale = 1;
  Tensor logits, labels, row_losses, loss, dlogits;
};

/// A copy, into another type where gradients need it: cuDNN writes a filter's gradient only in the type of its inputs.
struct Convert {
  Tensor from, to;
  Tensor addend;  ///< optional, in fp32: the sum over a step's earlier batches. `to` may be either input
};

inline constexpr float sgd_momentum = 0.9F;

/// velocity = momentum x velocity + gradient x state.gradient_scale; weights -= learning_rate x velocity.
struct Sgd {
  float learning_rate = 0;
  Tensor state;
  Tensor gradients;  ///< fp32 or bf16
  Tensor velocity, weights;
  Tensor narrow_weights;  ///< optional: the new weights again, in 16 bits
};

/// As torch.optim.AdamW computes it, with Llama's constants.
struct AdamW {
  float learning_rate = 0;
  Tensor state, gradients, velocity, variance, weights;
  Tensor narrow_weights;  ///< optional, as in Sgd
};

/// AdamW's arithmetic for one step, which every back end shares.
class AdamStep {
 public:
  constexpr AdamStep(float learning_rate, const StepState& state)
      : gradient_scale_(state.gradient_scale),
        kept_(1 - learning_rate * weight_decay),
        rate_(learning_rate / (1 - state.momentum_bias)),
        variance_scale_(1 / (1 - state.variance_bias)) {}

  template <typename SquareRoot>
  constexpr void update(float gradient, float& velocity, float& variance, float& weight, SquareRoot root) const {
    gradient *= gradient_scale_;
    velocity = adam_momentum * velocity + (1 - adam_momentum) * gradient;
    variance = adam_variance_momentum * variance + (1 - adam_variance_momentum) * gradient * gradient;
    weight = kept_ * weight - rate_ * velocity / (root(variance * variance_scale_) + epsilon);
  }

 private:
  static constexpr float weight_decay = 0.1F;
  static constexpr float epsilon = 1e-8F;
  float gradient_scale_, kept_, rate_, variance_scale_;
};

// The ops of a checked step. A word's position in a checksum is its place in its buffer, unless the op gives another.

/// total += the checksum of `words`, whose first has the position `first`.
struct Checksum {
  Tensor words;
  Index first = 0;
  Tensor total;  ///< 64 bits
};

/// The work of Sgd, or with a `variance` that of AdamW, which also adds all that it moves to the step's checks. The new
/// weights enter only those checks: the ones that are stored are the old ones again.
struct CheckedUpdate {
  float learning_rate = 0;
  Tensor state;
  Tensor gradients;  ///< optional: this rank's own, in fp32
  Tensor sums;       ///< fp32 or bf16: those of all the ranks
  Tensor velocity, variance, weights, narrow_weights;
  Tensor checks;            ///< a StepChecks
  bool replicated = false;  ///< every rank that trains with this one makes this same update
  int groups = 1;           ///< into which those ranks are divided, each with sums of its own
};

/// total += the number of words in which the blocks of `received` differ from `expected`, which is one block.
struct CountDifferences {
  Tensor received, expected;
  Tensor total;  ///< 64 bits
};

/// The arithmetic of either optimiser, which every back end shares.
class UpdateStep {
 public:
  constexpr UpdateStep(float learning_rate, const StepState& state, bool is_adam)
      : adam_(learning_rate, state), rate_(learning_rate), gradient_scale_(state.gradient_scale), is_adam_(is_adam) {}

  template <typename SquareRoot>
  constexpr float next_weight(float gradient, float& velocity, float& variance, float weight, SquareRoot root) const {
    if (is_adam_) {
      adam_.update(gradient, velocity, variance, weight, root);
      return weight;
    }
    velocity = sgd_momentum * velocity + gradient * gradient_scale_;
    return weight - rate_ * velocity;
  }

 private:
  AdamStep adam_;
  float rate_, gradient_scale_;
  bool is_adam_;
};

/// For a drill: flips those bits of a 32-bit word that are set in `mask`, and clears the mask.
struct Glitch {
  Tensor mask, word;
};

/// Back ends visit this with no default, so one that lacks an op does not compile.
using Op = std::variant<NextBatch, RandomUniform, RandomIntegers, Convolution, BatchNorm, BatchNormBackward, MaxPool,
                        MaxPoolBackward, AveragePool, Matmul, Attention, AttentionBackward, CausalSoftmax,
                        CausalSoftmaxBackward, Embedding, EmbeddingBackward, LayerNorm, LayerNormBackward, LstmCell,
                        LstmCellBackward, CrossEntropy, Convert, Sgd, AdamW, Rotary, SwiGlu, SwiGluBackward, Quantise,
                        Transpose, Rescale, SumOfRows, Checksum, CheckedUpdate, Glitch, CountDifferences, HeadNorm,
                        HeadNormBackward, Route, RouteBackward, Permute, Combine, CombineBackward, CollectiveOp>;

}  // namespace gpuaccept::models
