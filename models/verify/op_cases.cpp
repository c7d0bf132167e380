#include "models/verify/op_cases.hpp"

#include <cstddef>

namespace gpuaccept::models {

class CaseBuilder {
 public:
  /// Two ranks share the experts. A case runs alone, so each all-to-all is its stand-in.
  CaseBuilder(Precision precision, bool fused_attention) : net(precision, fused_attention, {.expert_ranks = 2}) {}

  Value images(Index batch, Index size, Index channels) { return value(batch, size, size * size, channels); }
  Value sequence(Index positions, Index batch, Index width) { return value(batch, positions, positions, width); }
  Tensor input(const Tensor& tensor) { return case_.inputs.emplace_back(CaseGraph::Input{tensor}).tensor; }
  Tensor floats(Index count) { return net.graph().add_tensor(DType::f32, count); }
  /// bf16, but for the reference's fp32.
  Tensor narrow_bucket(Index count) {
    return net.graph().add_tensor(net.graph().precision == Precision::fp32 ? DType::f32 : DType::bf16, count);
  }
  Tensor output(const std::string& name, const Tensor& tensor) {
    case_.outputs.push_back({name, tensor});
    return tensor;
  }
  void emit(const Op& op) { net.graph().ops.push_back(op); }

  /// Compares `y`, and gives it a random gradient from each of its consumers.
  void result(const Value& y, int consumers = 1) {
    output("y", y.tensor);
    for (int consumer = 0; consumer < consumers; ++consumer) {
      case_.seeds.push_back({y, input(net.activations(y.tensor.count))});
      net.add_gradient(y, case_.seeds.back().dy);
    }
  }

  CaseGraph finish() {
    net.differentiate();
    const Graph& graph = net.graph();
    for (const Value& x : values_) case_.outputs.push_back({"dx", net.take_gradient(x), x.tensor});
    for (const Parameter& parameter : graph.parameters) {
      case_.inputs.push_back({parameter.working, parameter.name.ends_with("bias") || parameter.initial.centre != 0});
      case_.outputs.push_back({"gradient of " + parameter.name, parameter.written_gradient, parameter.working});
    }
    for (const Constant& constant : graph.constants) {
      const int buffer = constant.tensor.buffer;
      const bool is_of_scales = buffer == graph.fp8_scales.buffer || buffer == graph.fp8_weight_scales.buffer;
      // A case that drops tokens names this result itself. In any other it is all zeros, which show nothing.
      if (!is_of_scales && buffer != graph.dropped_choices.buffer) output("stored statistics", constant.tensor);
    }
    if (graph.loss) output("loss", graph.loss);
    case_.graph = graph;
    return case_;
  }

  Builder net;

 private:
  Value value(Index batch, Index size, Index rows_per_sample, Index width) {
    const Tensor tensor = input(net.activations(batch * rows_per_sample * round_up(width, pack_width)));
    return values_.emplace_back(Value{tensor, batch, size, width});
  }

  CaseGraph case_;
  std::vector<Value> values_;
};

CaseGraph OpCase::build(Precision precision) const {
  CaseBuilder builder(precision, needs == Needs::flash_attention);
  define(builder);
  return builder.finish();
}

namespace {

// Sizes are odd wherever they may be, and widths fall short of a tile or a warp, so that every kernel has a tail.

std::vector<OpCase> image_cases() {
  const auto convolution = [](Index size, Index in, Index out, Index kernel, Index stride) {
    return [=](CaseBuilder& c) { c.result(c.net.convolution("filter", c.images(3, size, in), out, kernel, stride)); };
  };
  return {
      {"convolution 1x1", "", convolution(5, 24, 8, 1, 1)},
      {"convolution 1x1, stride 2", "", convolution(6, 8, 16, 1, 2)},
      {"convolution 3x3", "", convolution(13, 8, 24, 3, 1)},
      {"convolution 3x3, stride 2", "resnet50", convolution(7, 16, 8, 3, 2)},
      // From 64 channels, cuDNN turns to the engines that the full model uses.
      {"convolution 3x3, 64 channels", "resnet50", convolution(4, 64, 64, 3, 1)},
      {"convolution 7x7 of random images", "resnet50",
       [](CaseBuilder& c) { c.result(c.net.convolution("filter", c.net.random_images(2, 10), 8, 7, 2)); }},
      {"batch norm", "", [](CaseBuilder& c) { c.result(c.net.batch_norm("norm", c.images(3, 3, 8))); }},
      {"batch norm + ReLU", "",
       [](CaseBuilder& c) { c.result(c.net.batch_norm("norm", c.images(3, 21, 8), {.relu = true}), 2); }},
      {"batch norm + add + ReLU", "resnet50",
       [](CaseBuilder& c) {
         const Value x = c.images(3, 5, 72);
         c.result(c.net.batch_norm("norm", x, {.add = c.images(3, 5, 72), .relu = true}), 2);
       }},
      {"max pool", "resnet50", [](CaseBuilder& c) { c.result(c.net.max_pool(c.images(2, 7, 24), 3, 2), 2); }},
      {"max pool, wide rows", "", [](CaseBuilder& c) { c.result(c.net.max_pool(c.images(1, 4, 1032), 3, 2)); }},
      {"average pool", "resnet50", [](CaseBuilder& c) { c.result(c.net.average_pool(c.images(3, 3, 24))); }},
  };
}

std::vector<OpCase> row_cases() {
  const auto attention = [](Index positions, Index batch, Index heads, Index width) {
    return [=](CaseBuilder& c) {
      c.result(c.net.causal_attention(c.sequence(positions, batch, 3 * heads * width), heads));
    };
  };
  const auto embedding = [](Index tokens, Index words) {
    return [=](CaseBuilder& c) {
      c.result(c.net.embedding("words", c.net.random_integers(tokens, words), 3, words, 24, Positions::none));
    };
  };
  const auto cross_entropy = [](Index rows, Index classes) {
    return [=](CaseBuilder& c) {
      c.net.cross_entropy(c.sequence(1, rows, classes), c.net.random_integers(rows, classes));
    };
  };
  constexpr auto flash = OpCase::Needs::flash_attention;
  return {
      {"linear, odd width", "*", [](CaseBuilder& c) { c.result(c.net.linear("layer", c.sequence(7, 5, 24), 77)); }},
      {"linear + ReLU, linear + add", "transformer",
       [](CaseBuilder& c) {
         const Value x = c.sequence(9, 5, 16);
         const Value hidden = c.net.linear("expand", x, 136, {.relu = true});
         c.result(c.net.linear("contract", hidden, 16, {.add = x}));
       }},
      {"layer norm", "transformer", [](CaseBuilder& c) { c.result(c.net.layer_norm("norm", c.sequence(5, 3, 24))); }},
      {"layer norm, several warps", "",
       [](CaseBuilder& c) { c.result(c.net.layer_norm("norm", c.sequence(11, 1, 776))); }},
      {"embedding", "transformer",
       [](CaseBuilder& c) {
         c.result(c.net.embedding("words", c.net.random_integers(45, 11), 5, 11, 264, Positions::sinusoidal));
       }},
      {"embedding, no positions", "lstm", embedding(21, 5)},
      {"embedding, unused words", "llama", embedding(39, 70)},
      {"embedding, common words", "", embedding(1029, 3)},  // enough tokens for each stage of their sort
      {"LSTM", "lstm", [](CaseBuilder& c) { c.result(c.net.lstm("layer", c.sequence(4, 3, 16), 8)); }},
      {"LSTM, several packs", "", [](CaseBuilder& c) { c.result(c.net.lstm("layer", c.sequence(2, 13, 8), 24)); }},
      {"unfused attention", "transformer", attention(13, 3, 2, 8)},
      {"unfused attention, long", "", attention(261, 1, 1, 8)},
      {"flash attention", "", attention(16, 4, 2, 16), flash},  // the tiny model's, whose plans it shares
      {"flash attention, whole tiles", "transformer", attention(128, 1, 2, 64), flash},  // all that old cuDNNs take
      {"flash attention, several tiles", "", attention(384, 1, 1, 64), flash},
      {"flash attention, odd length", "", attention(77, 2, 2, 64), flash},
      {"cross-entropy", "*", cross_entropy(5, 301)},
      {"cross-entropy, long rows", "", cross_entropy(2, 2309)},
      {"cross-entropy, many rows", "", cross_entropy(267, 3)},
  };
}

std::vector<OpCase> llama_cases() {
  const auto attention = [](Index positions, Index batch, Index heads, Index kv_heads, Index width) {
    return [=](CaseBuilder& c) {
      c.result(c.net.rotary_attention(c.sequence(positions, batch, (heads + 2 * kv_heads) * width), heads, kv_heads));
    };
  };
  constexpr auto nothing = OpCase::Needs::nothing;
  constexpr auto flash = OpCase::Needs::flash_attention;
  using enum OpCase::InFp8;
  return {
      {"RMSNorm beside a residual", "llama",
       [](CaseBuilder& c) {
         const Value x = c.sequence(5, 3, 24);
         c.result(c.net.linear("layer", c.net.rms_norm("norm", x), 24, {.add = x, .bias = false}));
       }},
      {"RMSNorm, the widest rows", "",
       [](CaseBuilder& c) { c.result(c.net.rms_norm("norm", c.sequence(2, 1, widest_norm))); }},
      {"SwiGLU", "llama", [](CaseBuilder& c) { c.result(c.net.swiglu(c.sequence(7, 5, 80))); }},
      {"RoPE + grouped unfused attention", "llama", attention(13, 3, 6, 2, 8)},
      {"RoPE + grouped flash attention", "llama", attention(128, 1, 4, 2, 64), flash},
      {"linear, whole FP8 tiles", "fp8",
       [](CaseBuilder& c) { c.result(c.net.linear("layer", c.sequence(16, 3, 80), 32)); }, nothing, exact},
      {"FP8 weights of several tiles each way", "",
       [](CaseBuilder& c) { c.result(c.net.linear("layer", c.sequence(16, 1, 48), 112, {.bias = false})); }, nothing,
       exact},
      {"casts in RMSNorm and SwiGLU", "fp8",
       [](CaseBuilder& c) {
         const Value x = c.net.rms_norm("norm", c.net.linear("before", c.sequence(16, 10, 16), 48));
         const Value gated = c.net.swiglu(c.net.linear("expand", x, 32, {.bias = false}));
         c.result(c.net.linear("contract", gated, 16, {.bias = false}));
       },
       nothing, rounded},
  };
}

/// The logits are inputs, which every precision holds exactly. So all route alike, and many choices are ties.
std::vector<OpCase> expert_cases() {
  const auto head_norm = [](Index positions, Index heads, Index kv_heads, Index width) {
    return [=](CaseBuilder& c) {
      c.result(c.net.head_norm("norm", c.sequence(positions, 3, (heads + 2 * kv_heads) * width), heads, kv_heads));
    };
  };
  // The rows that come back are inputs too. Were they the tokens again, the router's weights would have no gradient.
  const auto routing = [](Index tokens, Index experts, Index top_k, Index width) {
    return [=](CaseBuilder& c) {
      const Routes routes = c.net.route(c.sequence(tokens, 1, experts), top_k);
      c.output("rows of the choices", routes.rows);
      c.result(c.net.all_to_all(c.net.permute(c.sequence(tokens, 1, width), routes)));
      const Value rows = c.sequence(routes.shape.rows(), 1, width);
      c.result(c.net.combine(rows, routes, c.sequence(tokens, 1, width)));
    };
  };
  const auto product = [](Index experts, ExpertRows result) {
    return [=](CaseBuilder& c) {
      const Value x = result == ExpertRows::stacked ? c.sequence(32, experts, 16) : c.sequence(experts, 32, 16);
      c.result(c.net.expert_linear("layer", x, 48, result, {.shape = {.own_experts = experts}}));
    };
  };
  constexpr auto nothing = OpCase::Needs::nothing;
  using enum OpCase::InFp8;
  return {
      {"norm of queries and keys", "qwen3-30b", head_norm(7, 4, 1, 128)},
      {"norm of narrow queries and keys", "", head_norm(5, 3, 1, 8)},
      {"routing that drops tokens", "qwen3-30b",
       [=](CaseBuilder& c) {
         routing(275, 14, 2, 24)(c);
         c.output("dropped choices", c.net.graph().dropped_choices);
       }},
      {"routing among the most experts", "", routing(7, most_experts, 9, 8)},
      {"routing of wide rows", "", routing(3, 2, 2, 1064)},
      {"experts' products into stacked rows", "qwen3-30b", product(3, ExpertRows::stacked), nothing, exact},
      {"experts' products into interleaved rows", "qwen3-30b", product(3, ExpertRows::interleaved), nothing, exact},
      {"the products of one expert", "", product(1, ExpertRows::stacked), nothing, exact},
      {"SwiGLU experts", "",
       [](CaseBuilder& c) {
         const Routes routes = c.net.route(c.sequence(21, 1, 4), 2);
         Value rows = c.net.permute(c.sequence(21, 1, 16), routes);
         rows = c.net.swiglu(c.net.expert_linear("expand", rows, 32, ExpertRows::stacked, routes));
         rows = c.net.expert_linear("contract", rows, 16, ExpertRows::interleaved, routes);
         c.result(c.net.combine(rows, routes, c.sequence(21, 1, 16)));
       },
       nothing, rounded},
  };
}

std::vector<OpCase> flat_cases() {
  constexpr Index count = Index{263} * pack_width;
  const auto sgd = [](CaseBuilder& c, const Tensor& gradients) {
    c.emit(Sgd{0.25F, c.net.graph().state, c.input(gradients), c.output("velocity", c.input(c.floats(count))),
               c.output("weights", c.input(c.floats(count))), c.output("working weights", c.net.activations(count))});
  };
  return {
      {"random data of the next batch", "*",
       [](CaseBuilder& c) {
         const Tensor state = c.net.graph().state;
         c.emit(NextBatch{state});
         c.emit(RandomUniform{c.output("uniform", c.net.activations(count - 3)), state, 5, 1, 2});
         c.output("integers", c.net.random_integers(301, 7, 3));
       }},
      {"convert gradients", "*",
       [](CaseBuilder& c) {
         const Tensor written = c.input(c.net.activations(count));
         c.emit(Convert{written, c.output("widened", c.floats(count))});
         c.emit(Convert{written, c.output("bf16 of the written", c.narrow_bucket(count))});
         c.emit(Convert{c.input(c.floats(count)), c.output("bf16 of fp32", c.narrow_bucket(count))});
       }},
      {"accumulate gradients", "*",
       [](CaseBuilder& c) {
         const Tensor sum = c.output("sum", c.input(c.floats(count)));
         const Tensor last = c.output("sum in place of the last", c.input(c.narrow_bucket(count)));
         c.emit(Convert{c.input(c.floats(count)), sum, sum});
         c.emit(Convert{last, last, sum});
       }},
      {"SGD", "*", [=](CaseBuilder& c) { sgd(c, c.floats(count)); }},
      {"SGD of a bf16 bucket", "*", [=](CaseBuilder& c) { sgd(c, c.narrow_bucket(count)); }},
      {"AdamW, two steps", "llama",
       [](CaseBuilder& c) {
         const Tensor state = c.net.graph().state;
         const AdamW update{0.25F,
                            state,
                            c.input(c.floats(count)),
                            c.output("velocity", c.input(c.floats(count))),
                            c.output("variance", c.floats(count)),
                            c.output("weights", c.input(c.floats(count))),
                            c.output("working weights", c.net.activations(count))};
         c.emit(RandomUniform{.out = update.variance, .centre = 1, .radius = 0.5F, .first = 5});
         AdamW second = update;
         second.gradients = c.input(c.narrow_bucket(count));
         for (const Op& op : {Op(update), Op(NextBatch{state}), Op(second)}) c.emit(op);
       }},
  };
}

/// Checksums are compared as bytes, and only those that no rounding can change.
std::vector<OpCase> checked_cases() {
  constexpr Index count = Index{1031} * pack_width;
  constexpr Index total_bytes = sizeof(std::uint64_t);
  const auto update = [](CaseBuilder& c, const Tensor& sums, bool adam) {
    const Tensor checks = c.net.graph().add_tensor(DType::u8, sizeof(StepChecks));
    c.output("the gradients' checksum", checks.slice(offsetof(StepChecks, gradients), total_bytes));
    c.output("wrong sums", checks.slice(offsetof(StepChecks, wrong_sums), total_bytes));
    const Tensor variance = adam ? c.output("variance", c.floats(count)) : Tensor{};
    if (adam) c.emit(RandomUniform{.out = variance, .centre = 1, .radius = 0.5F});
    c.emit(CheckedUpdate{0.25F, c.net.graph().state, c.input(c.floats(count)), c.input(sums),
                         c.output("velocity", c.input(c.floats(count))), variance,
                         c.output("weights", c.input(c.floats(count))), c.input(c.net.activations(count)), checks,
                         true});
  };
  return {
      {"checksum of a glitch", "",
       [](CaseBuilder& c) {
         const Tensor words = c.input(c.floats(count));
         c.emit(Glitch{c.input(c.floats(1)), words.slice(3, 1)});
         c.emit(Checksum{words, 5, c.output("checksum", c.net.graph().add_tensor(DType::u8, total_bytes))});
       }},
      {"differences between blocks", "",
       [](CaseBuilder& c) {
         const Tensor blocks = c.input(c.floats(3 * count));
         c.emit(CountDifferences{blocks, blocks.slice(count, count),
                                 c.output("differences", c.net.graph().add_tensor(DType::u8, total_bytes))});
       }},
      {"checked SGD of a bf16 bucket", "", [=](CaseBuilder& c) { update(c, c.narrow_bucket(count), false); }},
      {"checked AdamW", "", [=](CaseBuilder& c) { update(c, c.floats(count), true); }},
  };
}

}  // namespace

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> cases = [] {
    std::vector<OpCase> all;
    for (const auto& group : {image_cases(), row_cases(), llama_cases(), expert_cases(), flat_cases(), checked_cases()})
      all.insert(all.end(), group.begin(), group.end());
    return all;
  }();
  return cases;
}

}  // namespace gpuaccept::models
