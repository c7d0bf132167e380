#include <tuple>

#include "models/backend/cpu/kernels.hpp"
#include "models/backend/cpu/onednn_versions.hpp"

namespace gpuaccept::models::cpu {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

Layout float_layout(const dnnl::memory::dims& sizes, Tag tag) { return {sizes, dnnl::memory::data_type::f32, tag}; }

/// A few primitives run in order, with their temporaries in the shared scratch memory.
class PrimitiveChain {
 public:
  explicit PrimitiveChain(Scratch& scratch) : scratch_(scratch) {
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  }

  dnnl::memory at(float* data, const Layout& layout) { return memories_.emplace_back(layout, engine, data); }

  dnnl::memory temporary(const Layout& layout) {
    temporaries_.emplace_back(at(nullptr, layout), used_floats_);
    used_floats_ += round_up(divide_up(static_cast<Index>(layout.get_size()), sizeof(float)), Scratch::alignment);
    scratch_.reserve(used_floats_);
    return temporaries_.back().first;
  }

  template <typename Primitive>
  void add(const typename Primitive::primitive_desc& description, std::vector<dnnl_exec_arg_t> arguments) {
    arguments.push_back({DNNL_ARG_SCRATCHPAD, temporary(description.scratchpad_desc()).get()});
    calls_.emplace_back(Primitive(description), std::move(arguments));
  }

  void add_reorder(const dnnl::memory& from, const dnnl::memory& to) {
    add<dnnl::reorder>({from, to, attributes}, {{DNNL_ARG_FROM, from.get()}, {DNNL_ARG_TO, to.get()}});
  }

  // Through the C API, since the C++ one copies its arguments into a new vector at every call.
  void run() {
    for (const auto& [memory, offset] : temporaries_) memory.set_data_handle(scratch_.data() + offset);
    for (const auto& [primitive, arguments] : calls_) {
      dnnl::error::wrap_c_api(
          dnnl_primitive_execute(primitive.get(), stream_.get(), static_cast<int>(arguments.size()), arguments.data()),
          "oneDNN could not run a convolution");
    }
    stream_.wait();
  }

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::primitive_attr attributes;

 private:
  Scratch& scratch_;
  dnnl::stream stream_{engine};
  std::vector<dnnl::memory> memories_;
  std::vector<std::pair<dnnl::memory, Index>> temporaries_;
  std::vector<std::pair<dnnl::primitive, std::vector<dnnl_exec_arg_t>>> calls_;
  Index used_floats_ = 0;
};

}  // namespace

Kernel prepare(const Convolution& op, const Context& context) {
  if (suits_winograd(op.window)) return prepare_by_winograd(op, context);
  if (op.pass == Convolution::Pass::filter_gradient) return prepare_filter_gradient(op, context);
  const Window& window = op.window;
  if (op.pass == Convolution::Pass::forward && window.kernel == 3) return prepare_forward_by_patches(op, context);
  const Layout input = float_layout({window.batch, window.in_channels, window.in_size, window.in_size}, Tag::nhwc);
  const Layout output =
      float_layout({window.batch, window.out_channels, window.out_size(), window.out_size()}, Tag::nhwc);
  const dnnl::memory::dims filter_sizes{window.out_channels, window.in_channels, window.kernel, window.kernel};
  // With the filter's layout fixed, oneDNN falls back on a slow kernel. So it chooses one, and the op reorders.
  const Layout any_filter = float_layout(filter_sizes, Tag::any);
  const dnnl::memory::dims strides{window.stride, window.stride};
  const dnnl::memory::dims padding{window.padding(), window.padding()};
  constexpr auto direct = dnnl::algorithm::convolution_direct;

  const auto chain = std::make_shared<PrimitiveChain>(context.scratch);
  const dnnl::memory x = chain->at(context.floats(op.input), input);
  const dnnl::memory y = chain->at(context.floats(op.output), output);
  const dnnl::memory filter = chain->at(context.floats(op.filter), float_layout(filter_sizes, Tag::ohwi));
  const auto forward = describe_primitive<dnnl::convolution_forward>(chain->engine, chain->attributes, std::tuple{},
                                                                     dnnl::prop_kind::forward_training, direct, input,
                                                                     any_filter, output, strides, padding, padding);

  if (op.pass == Convolution::Pass::forward) {
    const dnnl::memory blocked = chain->temporary(forward.weights_desc());
    chain->add_reorder(filter, blocked);
    chain->add<dnnl::convolution_forward>(
        forward, {{DNNL_ARG_SRC, x.get()}, {DNNL_ARG_WEIGHTS, blocked.get()}, {DNNL_ARG_DST, y.get()}});
  } else {
    const auto backward = describe_primitive<dnnl::convolution_backward_data>(
        chain->engine, chain->attributes, std::tuple{forward}, direct, input, any_filter, output, strides, padding,
        padding);
    const dnnl::memory blocked = chain->temporary(backward.weights_desc());
    chain->add_reorder(filter, blocked);
    chain->add<dnnl::convolution_backward_data>(
        backward, {{DNNL_ARG_DIFF_SRC, x.get()}, {DNNL_ARG_WEIGHTS, blocked.get()}, {DNNL_ARG_DIFF_DST, y.get()}});
  }
  return [chain](void*) { chain->run(); };
}

}  // namespace gpuaccept::models::cpu
