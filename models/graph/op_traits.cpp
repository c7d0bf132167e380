#include "models/graph/op_traits.hpp"

#include <utility>

namespace gpuaccept::models {
namespace {

/// The elements that a strided batch of matrices holds, which is what a product moves.
Tensor touched(const Matrix& matrix, Index elements) {
  Tensor tensor = matrix.data;
  tensor.count = elements;
  return tensor;
}

/// One product of two [positions, head_width] matrices for every head, of which causality leaves half.
Index causal_product_flops(const AttentionShape& shape) {
  return shape.batch * shape.heads * shape.positions * shape.positions * shape.head_width;
}

OpTraits with_cast(OpTraits pass, const Fp8Cast& cast) {
  pass.reads.push_back(cast.scale);
  pass.writes.insert(pass.writes.end(), {cast.plain, cast.transposed, cast.scale});
  return pass;
}

OpTraits traits(const NextBatch& op) { return {"step state", {op.state}, {op.state}}; }
OpTraits traits(const RandomUniform& op) { return {"random data", {op.state}, {op.out}}; }
OpTraits traits(const RandomIntegers& op) { return {"random data", {op.state}, {op.out}}; }

OpTraits traits(const Convolution& op) {
  const Window& window = op.window;
  const Index real_channels = window.in_channels == image_channels ? image_channels - 1 : window.in_channels;
  const Index flops = 2 * op.output.count * window.kernel * window.kernel * real_channels;
  if (op.pass == Convolution::Pass::forward) return {"convolution", {op.input, op.filter}, {op.output}, flops};
  if (op.pass == Convolution::Pass::input_gradient) {
    return {"convolution, input gradient", {op.output, op.filter}, {op.input}, flops};
  }
  return {"convolution, filter gradient", {op.output, op.input}, {op.filter}, flops};
}

OpTraits traits(const BatchNorm& op) {
  return {"batch norm",
          {op.x, op.x, op.residual, op.scale, op.shift, op.running},
          {op.y, op.relu_mask, op.statistics, op.running},
          0,
          3};
}

OpTraits traits(const BatchNormBackward& op) {
  OpTraits result{"batch norm, backward",
                  {op.x, op.x, op.dy, op.second_dy, op.relu_mask, op.scale, op.statistics},
                  {op.dx, op.dscale, op.dshift, op.dresidual},
                  0,
                  3};
  // The second pass reads the masked sum that the first one stored, or else forms it again.
  if (op.dresidual) {
    result.reads.push_back(op.dresidual);
  } else {
    result.reads.insert(result.reads.end(), {op.dy, op.second_dy, op.relu_mask});
  }
  return result;
}

OpTraits traits(const MaxPool& op) { return {"pooling", {op.x}, {op.y, op.winner}}; }
OpTraits traits(const MaxPoolBackward& op) { return {"pooling", {op.winner, op.dy, op.second_dy}, {op.dx}}; }

OpTraits traits(const AveragePool& op) {
  return {"pooling", {op.backward ? op.means : op.images}, {op.backward ? op.images : op.means}};
}

OpTraits traits(const Matmul& op) {
  return {"matmul",
          {touched(op.a, op.batches * op.m * op.k), touched(op.b, op.batches * op.k * op.n), op.addend, op.bias,
           op.gate_mask, op.a.scale, op.b.scale},
          {touched(op.out, op.batches * op.m * op.n), op.relu_mask, op.a_sums},
          2 * op.batches * op.m * op.n * op.k,
          1,
          op.precision == Precision::fp8};
}

OpTraits traits(const Attention& op) {
  return {.kind = "attention",
          .reads = {op.qkv},
          .writes = {op.y, op.log_sum_exp},
          .flops = 2 * causal_product_flops(op.shape),
          .fused_attention = true};
}

OpTraits traits(const AttentionBackward& op) {
  // Recomputing the scores is a fifth product, and is not counted as useful work.
  return {.kind = "attention, backward",
          .reads = {op.qkv, op.y, op.log_sum_exp, op.dy},
          .writes = {op.dqkv},
          .flops = 4 * causal_product_flops(op.shape),
          .fused_attention = true};
}

OpTraits traits(const CausalSoftmax& op) { return {"softmax", {op.x}, {op.y}}; }
OpTraits traits(const CausalSoftmaxBackward& op) { return {"softmax", {op.y, op.dy}, {op.dx}}; }
OpTraits traits(const Embedding& op) { return {"embedding", {op.tokens, op.table, op.positions}, {op.y}}; }
/// Three launches sort up to 32,768 tokens, one finds each word's tokens, and two sum them.
OpTraits traits(const EmbeddingBackward& op) { return {"embedding", {op.tokens, op.dy}, {op.dtable}, 0, 6}; }

/// A norm makes its transposed FP8 form from the plain one, in a second kernel.
OpTraits with_norms_cast(OpTraits norm, const Fp8Cast& cast) {
  if (cast.transposed) {
    norm.reads.push_back(cast.plain);
    ++norm.launches;
  }
  return with_cast(std::move(norm), cast);
}

OpTraits traits(const LayerNorm& op) {
  return with_norms_cast({op.shift ? "layer norm" : "RMSNorm", {op.x, op.scale, op.shift}, {op.y, op.statistics}},
                         op.cast);
}

OpTraits traits(const LayerNormBackward& op) {
  return with_norms_cast({op.dshift ? "layer norm, backward" : "RMSNorm, backward",
                          {op.x, op.scale, op.statistics, op.dy, op.residual_dx},
                          {op.dx, op.dscale, op.dshift},
                          0,
                          2},
                         op.cast);
}

OpTraits traits(const Rotary& op) {
  return with_cast({"RoPE", {op.turns, op.backward ? op.qkv : op.packed}, {op.backward ? op.packed : op.qkv}}, op.cast);
}

OpTraits traits(const SwiGlu& op) { return with_cast({"SwiGLU", {op.x}, {op.y}}, op.cast); }
OpTraits traits(const SwiGluBackward& op) { return with_cast({"SwiGLU, backward", {op.x, op.dy}, {op.dx}}, op.cast); }
OpTraits traits(const Quantise& op) { return with_cast({"cast to FP8", {op.x}}, op.cast); }
OpTraits traits(const Transpose& op) { return {"transpose FP8 weights", {op.from}, {op.to}}; }
OpTraits traits(const Rescale& op) { return {"step state", {op.scales}, {op.scales}}; }
OpTraits traits(const SumOfRows& op) { return {"bias gradient", {op.x}, {op.sum}, 0, 2}; }

OpTraits traits(const LstmCell& op) { return {"LSTM cell", {op.gates, op.earlier_cell}, {op.cell, op.hidden}}; }

OpTraits traits(const LstmCellBackward& op) {
  return {"LSTM cell, backward", {op.gates, op.earlier_cell, op.dhidden, op.dcell}, {op.dgates, op.earlier_dcell}};
}

OpTraits traits(const CrossEntropy& op) {
  return {"cross-entropy", {op.logits, op.labels, op.row_losses}, {op.row_losses, op.loss, op.dlogits}, 0, 2};
}

OpTraits traits(const Convert& op) {
  if (op.addend) return {"accumulate gradients", {op.from, op.addend}, {op.to}};
  return {op.from.type == op.to.type ? "copy" : "convert gradients", {op.from}, {op.to}};
}

OpTraits traits(const Sgd& op) {
  return {"optimiser", {op.state, op.gradients, op.velocity, op.weights}, {op.velocity, op.weights, op.narrow_weights}};
}

OpTraits traits(const AdamW& op) {
  return {"optimiser",
          {op.state, op.gradients, op.velocity, op.variance, op.weights},
          {op.velocity, op.variance, op.weights, op.narrow_weights}};
}

OpTraits traits(const Checksum& op) { return {"checksum", {op.words, op.total}, {op.total}}; }

OpTraits traits(const CheckedUpdate& op) {
  return {"optimiser, checked",
          {op.state, op.gradients, op.sums, op.velocity, op.variance, op.weights, op.narrow_weights, op.checks},
          {op.velocity, op.variance, op.weights, op.narrow_weights, op.checks}};
}

OpTraits traits(const Glitch& op) { return {"drill", {op.mask, op.word}, {op.mask, op.word}}; }
OpTraits traits(const CountDifferences& op) { return {"checksum", {op.received, op.expected, op.total}, {op.total}}; }

OpTraits traits(const HeadNorm& op) { return {"head norm", {op.x, op.query_scale, op.key_scale}, {op.y}}; }

OpTraits traits(const HeadNormBackward& op) {
  return {"head norm, backward",
          {op.x, op.query_scale, op.key_scale, op.dy},
          {op.dx, op.dquery_scale, op.dkey_scale},
          0,
          2};
}

OpTraits traits(const Route& op) {
  const Routes& to = op.routes;
  return {"route", {op.logits, op.dropped}, {to.experts, to.weights, to.rows, to.choices, op.dropped}, 0, 2};
}

OpTraits traits(const RouteBackward& op) {
  return {"route, backward", {op.routes.experts, op.routes.weights, op.routes.rows, op.dweights}, {op.dlogits}};
}

// A token's row is counted once, though each of its choices reads it: all the tokens fit in the cache.
OpTraits traits(const Permute& op) { return {"permute", {op.x, op.routes.choices}, {op.y}}; }

OpTraits traits(const Combine& op) {
  if (!op.weighted) return {"permute, backward", {op.x, op.routes.rows, op.addend}, {op.y}};
  return {"combine", {op.x, op.routes.rows, op.routes.weights, op.addend}, {op.y}};
}

OpTraits traits(const CombineBackward& op) {
  return {"combine, backward", {op.x, op.dy, op.routes.choices, op.routes.weights}, {op.dx, op.dweights}};
}

OpTraits traits(const CollectiveOp& op) {
  constexpr std::string_view kinds[] = {"all-reduce", "all-gather", "reduce-scatter", "all-reduce of maxima",
                                        "all-to-all"};
  return {kinds[static_cast<int>(op.kind)], {op.from}, {op.to}};
}

}  // namespace

Index OpTraits::bytes() const {
  Index total = 0;
  for (const Tensor& tensor : reads) total += tensor.bytes();
  for (const Tensor& tensor : writes) total += tensor.bytes();
  return total;
}

OpTraits traits_of(const Op& op) {
  OpTraits result = std::visit([](const auto& alternative) { return traits(alternative); }, op);
  const auto absent = [](const Tensor& tensor) { return !tensor; };
  std::erase_if(result.reads, absent);
  std::erase_if(result.writes, absent);
  return result;
}

}  // namespace gpuaccept::models
