// Two LSTM layers that predict the next token.
#include "models/nets/model.hpp"

namespace gpuaccept::models {
namespace {

void define_lstm(Builder& net, const ModelShape& shape) {
  const Index width = shape.tiny ? 32 : 1024;
  const Index tokens = shape.seq_length * shape.batch;

  Value x = net.embedding("embedding", net.random_integers(tokens, shape.classes), shape.batch, shape.classes, width,
                          Positions::none);
  for (const char* layer : {"layer0", "layer1"}) x = net.lstm(layer, x, width);
  const Value logits = net.linear("head", x, shape.classes);
  net.cross_entropy(logits, net.random_integers(tokens, shape.classes, shape.batch));  // one position later
}

}  // namespace

Model lstm() {
  return {.name = "lstm",
          .full = {.batch = 64, .classes = 1000, .seq_length = 128},
          .tiny = {.tiny = true, .batch = 4, .classes = 16, .seq_length = 16},
          .default_precision = Precision::bf16,
          .gradient_tolerance = 0.1,
          .define = define_lstm};
}

}  // namespace gpuaccept::models
