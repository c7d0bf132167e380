// Qwen3-30B-A3B: llama's layers with a norm on each query and key, and a mixture of SwiGLU experts. Nothing has a bias.
#include "models/nets/model.hpp"

namespace gpuaccept::models {
namespace {

Value qwen_attention(Builder& net, const std::string& name, const Value& x, const ModelShape& shape) {
  const Index heads = shape.size("heads");
  const Index kv_heads = shape.size("kv_heads");
  const Index packed_width = (heads + 2 * kv_heads) * (shape.tiny ? 16 : 128);
  const Value qkv = net.linear(name + ".qkv", net.rms_norm(name + ".norm1", x), packed_width, {.bias = false});
  const Value attended = net.rotary_attention(net.head_norm(name, qkv, heads, kv_heads), heads, kv_heads);
  return net.linear(name + ".project", attended, x.width, {.add = x, .bias = false});
}

Value qwen_experts(Builder& net, const std::string& name, const Value& x, const ModelShape& shape) {
  const Value tokens = net.rms_norm(name + ".norm2", x);
  const Value logits = net.linear(name + ".router", tokens, shape.experts(), {.bias = false, .router = true});
  const Routes routes = net.route(logits, shape.size("top_k"));
  Value rows = net.all_to_all(net.permute(tokens, routes));
  rows = net.expert_linear(name + ".expand", rows, 2 * shape.size("hidden"), ExpertRows::stacked, routes);
  rows = net.expert_linear(name + ".contract", net.swiglu(rows), x.width, ExpertRows::interleaved, routes);
  return net.combine(net.all_to_all(rows), routes, x);
}

void define_qwen(Builder& net, const ModelShape& shape) {
  const Index tokens = shape.seq_length * shape.batch;

  Value x = net.embedding("embedding", net.random_integers(tokens, shape.classes), shape.batch, shape.classes,
                          shape.size("width"), Positions::none);
  for (Index layer = 0; layer < shape.layers(); ++layer) {
    x = net.layer(x, [&net, name = "layer" + std::to_string(layer), shape](const Value& input) {
      return qwen_experts(net, name, qwen_attention(net, name, input, shape), shape);
    });
  }
  const Value logits = net.linear("head", net.rms_norm("norm", x), shape.classes, {.bias = false, .fp8 = false});
  net.cross_entropy(logits, net.random_integers(tokens, shape.classes, shape.batch));  // one position later
}

}  // namespace

Model qwen3_30b() {
  const Sizes full{{"layers", 48},  {"width", 2048},  {"heads", 32}, {"kv_heads", 4},
                   {"hidden", 768}, {"experts", 128}, {"top_k", 8}};
  const Sizes tiny{{"layers", 2},  {"width", 48},  {"heads", 2}, {"kv_heads", 1},
                   {"hidden", 16}, {"experts", 8}, {"top_k", 3}};
  return {.name = "qwen3-30b",
          .full = {.batch = 1, .classes = 151'936, .seq_length = 4096, .sizes = full},
          .tiny = {.tiny = true, .batch = 4, .classes = 16, .seq_length = 16, .sizes = tiny},
          .default_precision = Precision::bf16,
          .gradient_tolerance = std::nullopt,  // rounding sends some tokens to other experts
          .define = define_qwen,
          .optimiser = Optimiser::adamw,
          .learning_rate = 3e-4,
          .has_fp8 = true,
          .sharded_by_default = true,
          .built_on = "llama"};
}

}  // namespace gpuaccept::models
