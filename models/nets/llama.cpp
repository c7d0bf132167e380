// Llama 3 8B: pre-norm layers of grouped-query attention with RoPE, and SwiGLU. Nothing has a bias.
#include "models/nets/model.hpp"

namespace gpuaccept::models {
namespace {

struct LlamaSizes {
  Index width, heads, kv_heads, hidden;
};

Value llama_layer(Builder& net, const std::string& name, Value x, const LlamaSizes& sizes) {
  const auto [width, heads, kv_heads, hidden] = sizes;
  const Index packed_width = (heads + 2 * kv_heads) * width / heads;
  const Value qkv = net.linear(name + ".qkv", net.rms_norm(name + ".norm1", x), packed_width, {.bias = false});
  x = net.linear(name + ".project", net.rotary_attention(qkv, heads, kv_heads), width, {.add = x, .bias = false});
  const Value gate_and_up = net.linear(name + ".expand", net.rms_norm(name + ".norm2", x), 2 * hidden, {.bias = false});
  return net.linear(name + ".contract", net.swiglu(gate_and_up), width, {.add = x, .bias = false});
}

void define_llama(Builder& net, const ModelShape& shape) {
  const LlamaSizes sizes = shape.tiny ? LlamaSizes{32, 4, 2, 48} : LlamaSizes{4096, 32, 8, 14'336};
  const Index tokens = shape.seq_length * shape.batch;

  Value x = net.embedding("embedding", net.random_integers(tokens, shape.classes), shape.batch, shape.classes,
                          sizes.width, Positions::none);
  for (Index layer = 0; layer < shape.layers; ++layer) x = llama_layer(net, "layer" + std::to_string(layer), x, sizes);
  const Value logits = net.linear("head", net.rms_norm("norm", x), shape.classes, {.bias = false, .fp8 = false});
  net.cross_entropy(logits, net.random_integers(tokens, shape.classes, shape.batch));  // one position later
}

}  // namespace

Model llama() {
  return {.name = "llama",
          .full = {.batch = 1, .classes = 128'256, .seq_length = 8192, .layers = 32},
          .tiny = {.tiny = true, .batch = 4, .classes = 16, .seq_length = 16, .layers = 2},
          .default_precision = Precision::bf16,
          .gradient_tolerance = 0.3,
          .define = define_llama,
          .optimiser = Optimiser::adamw,
          .learning_rate = 3e-4,
          .has_fp8 = true,
          .sharded_by_default = true};
}

}  // namespace gpuaccept::models
