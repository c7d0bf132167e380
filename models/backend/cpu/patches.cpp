// Convolutions as products with `patches`, a row of which is all that one output pixel's window covers. These are the
// passes in which oneDNN 2.6's own kernels, measured with AVX2 on NHWC images, are slower than gemm.
#include "models/backend/cpu/kernels.hpp"

namespace gpuaccept::models::cpu {
namespace {

/// Few enough to be in the cache still when gemm reads them.
constexpr Index patches_at_once = 396;

void copy_patch(const Window& window, const float* x, Index pixel, float* patch) {
  const Index out_size = window.out_size();
  const Index channels = window.in_channels;
  const Index image = pixel / (out_size * out_size);
  const Index top = pixel / out_size % out_size * window.stride - window.padding();
  const Index left = pixel % out_size * window.stride - window.padding();
  const Index first = std::max<Index>(left, 0);
  const Index end = std::min(left + window.kernel, window.in_size);
  for (Index row = top; row < top + window.kernel; ++row, patch += window.kernel * channels) {
    const bool inside = row >= 0 && row < window.in_size;
    if (!inside || end - first < window.kernel) std::fill_n(patch, window.kernel * channels, 0.0F);
    if (!inside) continue;
    std::copy_n(x + ((image * window.in_size + row) * window.in_size + first) * channels, (end - first) * channels,
                patch + (first - left) * channels);
  }
}

Index pixels_of(const Window& window) { return window.batch * window.out_size() * window.out_size(); }
Index patch_size_of(const Window& window) { return window.kernel * window.kernel * window.in_channels; }

/// Calls multiply(patches, first pixel, pixels) for one run of output pixels after another.
template <typename Multiply>
Kernel over_patches(const Convolution& op, const Context& context, const Multiply& multiply) {
  const Index patch_size = patch_size_of(op.window);
  context.scratch.reserve(patches_at_once * patch_size);
  return [=, window = op.window, x = context.floats(op.input), scratch = &context.scratch](void*) {
    float* patches = scratch->data();
    for (Index done = 0; done < pixels_of(window); done += patches_at_once) {
      const Index count = std::min(patches_at_once, pixels_of(window) - done);
      for_each_row(count, [&](Index row) { copy_patch(window, x, done + row, patches + row * patch_size); });
      multiply(Operand{patches, patch_size}, done, count);
    }
  };
}

}  // namespace

Kernel prepare_forward_by_patches(const Convolution& op, const Context& context) {
  const Index patch_size = patch_size_of(op.window);
  const Index outputs = op.window.out_channels;
  const Operand filter{context.floats(op.filter), patch_size, true};
  return over_patches(op, context, [=, y = context.floats(op.output)](Operand patches, Index first, Index count) {
    gemm(count, outputs, patch_size, 1, patches, filter, nullptr, y + first * outputs, outputs);
  });
}

Kernel prepare_filter_gradient(const Convolution& op, const Context& context) {
  const Index patch_size = patch_size_of(op.window);
  const Index outputs = op.window.out_channels;
  const Operand dy{context.floats(op.output), outputs, true};
  const auto add_product = [=, dfilter = context.floats(op.filter)](Operand patches, Index first, Index count) {
    gemm(outputs, patch_size, count, 1, dy.from(0, first), patches, first == 0 ? nullptr : dfilter, dfilter,
         patch_size);
  };
  if (op.window.kernel > 1 || op.window.stride > 1) return over_patches(op, context, add_product);
  return [=, x = context.floats(op.input), pixels = pixels_of(op.window)](void*) {
    add_product({x, patch_size}, 0, pixels);
  };
}

}  // namespace gpuaccept::models::cpu
