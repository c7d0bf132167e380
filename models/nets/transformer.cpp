// A causal, post-norm Transformer that predicts the next token.
#include "models/nets/model.hpp"

namespace gpuaccept::models {
namespace {

Value transformer_layer(Builder& net, const std::string& name, Value x, Index heads) {
  const Index width = x.width;
  const Value attended = net.causal_attention(net.linear(name + ".qkv", x, 3 * width), heads);
  x = net.layer_norm(name + ".norm1", net.linear(name + ".project", attended, width, {.add = x}));
  const Value hidden = net.linear(name + ".expand", x, 4 * width, {.relu = true});
  return net.layer_norm(name + ".norm2", net.linear(name + ".contract", hidden, width, {.add = x}));
}

void define_transformer(Builder& net, const ModelShape& shape) {
  const int layers = shape.tiny ? 2 : 12;
  const Index width = shape.tiny ? 32 : 1024;
  const Index heads = shape.tiny ? 2 : 16;
  const Index tokens = shape.seq_length * shape.batch;

  Value x = net.embedding("embedding", net.random_integers(tokens, shape.classes), shape.batch, shape.classes, width,
                          Positions::sinusoidal);
  for (int layer = 0; layer < layers; ++layer) x = transformer_layer(net, "layer" + std::to_string(layer), x, heads);
  const Value logits = net.linear("head", x, shape.classes, {.fp8 = false});
  net.cross_entropy(logits, net.random_integers(tokens, shape.classes, shape.batch));  // one position later
}

}  // namespace

Model transformer() {
  return {.name = "transformer",
          .full = {.batch = 32, .classes = 1000, .seq_length = 512},
          .tiny = {.tiny = true, .batch = 4, .classes = 16, .seq_length = 16},
          .default_precision = Precision::bf16,
          .gradient_tolerance = 0.3,
          .define = define_transformer,
          .has_fp8 = true};
}

}  // namespace gpuaccept::models
