// Llama 3: pre-norm layers of grouped-query attention with RoPE, and SwiGLU. Nothing has a bias.
#include "models/nets/model.hpp"

namespace gpuaccept::models {
namespace {

Value llama_layer(Builder& net, const std::string& name, Value x, const Sizes& sizes) {
  const Index width = x.width;
  const Index heads = sizes.at("heads");
  const Index kv_heads = sizes.at("kv_heads");
  const Index hidden = sizes.at("hidden");
  const Index packed_width = (heads + 2 * kv_heads) * width / heads;
  const Value qkv = net.linear(name + ".qkv", net.rms_norm(name + ".norm1", x), packed_width, {.bias = false});
  x = net.linear(name + ".project", net.rotary_attention(qkv, heads, kv_heads), width, {.add = x, .bias = false});
  const Value gate_and_up = net.linear(name + ".expand", net.rms_norm(name + ".norm2", x), 2 * hidden, {.bias = false});
  return net.linear(name + ".contract", net.swiglu(gate_and_up), width, {.add = x, .bias = false});
}

void define_llama(Builder& net, const ModelShape& shape) {
  const Index tokens = shape.seq_length * shape.batch;

  Value x = net.embedding("embedding", net.random_integers(tokens, shape.classes), shape.batch, shape.classes,
                          shape.size("width"), Positions::none);
  for (Index layer = 0; layer < shape.layers(); ++layer) {
    x = net.layer(x, [&net, name = "layer" + std::to_string(layer), sizes = shape.sizes](const Value& input) {
      return llama_layer(net, name, input, sizes);
    });
  }
  const Value logits = net.linear("head", net.rms_norm("norm", x), shape.classes, {.bias = false, .fp8 = false});
  net.cross_entropy(logits, net.random_integers(tokens, shape.classes, shape.batch));  // one position later
}

}  // namespace

Model llama() {
  return {.name = "llama",
          .full = {.batch = 1,
                   .classes = 128'256,
                   .seq_length = 8192,
                   .sizes = {{"layers", 32}, {"width", 4096}, {"heads", 32}, {"kv_heads", 8}, {"hidden", 14'336}}},
          .tiny = {.tiny = true,
                   .batch = 4,
                   .classes = 16,
                   .seq_length = 16,
                   .sizes = {{"layers", 2}, {"width", 32}, {"heads", 4}, {"kv_heads", 2}, {"hidden", 48}}},
          .default_precision = Precision::bf16,
          .gradient_tolerance = 0.3,
          .define = define_llama,
          .optimiser = Optimiser::adamw,
          .learning_rate = 3e-4,
          .has_fp8 = true,
          .sharded_by_default = true};
}

Model llama_70b() {
  Model model = llama();
  model.built_on = model.name;
  model.name = "llama-70b";
  model.full.sizes = {{"layers", 80}, {"width", 8192}, {"heads", 64}, {"kv_heads", 8}, {"hidden", 28'672}};
  return model;
}

}  // namespace gpuaccept::models
