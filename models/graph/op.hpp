#pragma once

#include <compare>
#include <variant>

#include "models/graph/random.hpp"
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

struct Matrix {
  Tensor data;
  Index row_stride = 0;  ///< as stored, before any transposition
  Index batch_stride = 0;
  bool transposed = false;

  Matrix transpose() const { return {data, row_stride, batch_stride, !transposed}; }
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
};

struct AttentionShape {
  Index positions = 0;
  Index batch = 0;
  Index heads = 0;
  Index head_width = 0;

  auto operator<=>(const AttentionShape&) const = default;
};

/// Causal attention that never stores its matrix.
struct Attention {
  AttentionShape shape;
  Tensor qkv;          ///< [position, batch, head, 3, head_width]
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

struct LayerNorm {
  Index rows = 0;
  Index width = 0;
  Tensor x, scale, shift, y;
  Tensor statistics;  ///< [rows, 2]: mean, and 1 / standard deviation
};

struct LayerNormBackward {
  Index rows = 0;
  Index width = 0;
  Tensor x, scale, statistics, dy, dx, dscale, dshift;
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

/// Gradients into their bucket's type. cuDNN writes a filter's gradient only in the type of its inputs.
struct Convert {
  Tensor from, to;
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

/// Back ends visit this with no default, so one that lacks an op does not compile.
using Op = std::variant<NextBatch, RandomUniform, RandomIntegers, Convolution, BatchNorm, BatchNormBackward, MaxPool,
                        MaxPoolBackward, AveragePool, Matmul, Attention, AttentionBackward, CausalSoftmax,
                        CausalSoftmaxBackward, Embedding, EmbeddingBackward, LayerNorm, LayerNormBackward, LstmCell,
                        LstmCellBackward, CrossEntropy, Convert, Sgd>;

}  // namespace gpuaccept::models
