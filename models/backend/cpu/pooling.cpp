#include <algorithm>
#include <limits>

#include "models/backend/cpu/kernels.hpp"

namespace gpuaccept::models::cpu {
namespace {

/// Calls visit(output pixel, input pixel, place in the window) for all of one image that is not padding.
template <typename Visit>
void for_each_tap(const Window& window, Index image, const Visit& visit) {
  const Index out_size = window.out_size();
  for (Index pixel = 0; pixel < out_size * out_size; ++pixel) {
    for (Index place = 0; place < window.kernel * window.kernel; ++place) {
      const Index row = pixel / out_size * window.stride - window.padding() + place / window.kernel;
      const Index column = pixel % out_size * window.stride - window.padding() + place % window.kernel;
      if (row < 0 || row >= window.in_size || column < 0 || column >= window.in_size) continue;
      visit(image * out_size * out_size + pixel, (image * window.in_size + row) * window.in_size + column,
            static_cast<std::uint8_t>(place));
    }
  }
}

}  // namespace

Kernel prepare(const MaxPool& op, const Context& context) {
  return [op, x = context.floats(op.x), y = context.floats(op.y), winner = context.bytes(op.winner)](void*) {
    const Index channels = op.window.in_channels;
    std::fill_n(y, op.y.count, -std::numeric_limits<float>::infinity());
#pragma omp parallel for
    for (Index image = 0; image < op.window.batch; ++image) {
      for_each_tap(op.window, image, [=](Index out, Index in, std::uint8_t place) {
#pragma omp simd
        for (Index c = 0; c < channels; ++c) {
          const float value = x[in * channels + c];
          const bool wins = !(value <= y[out * channels + c]);
          y[out * channels + c] = wins ? value : y[out * channels + c];
          winner[out * channels + c] = wins ? place : winner[out * channels + c];
        }
      });
    }
  };
}

Kernel prepare(const MaxPoolBackward& op, const Context& context) {
  return [op, winner = context.bytes(op.winner), dy = context.floats(op.dy), second_dy = context.floats(op.second_dy),
          dx = context.floats(op.dx)](void*) {
    const Index channels = op.window.in_channels;
    std::fill_n(dx, op.dx.count, 0.0F);
#pragma omp parallel for
    for (Index image = 0; image < op.window.batch; ++image) {
      for_each_tap(op.window, image, [=](Index out, Index in, std::uint8_t place) {
        for (const float* gradient : {dy, second_dy}) {
          if (gradient == nullptr) continue;
#pragma omp simd
          for (Index c = 0; c < channels; ++c) {
            dx[in * channels + c] += gradient[out * channels + c] * (winner[out * channels + c] == place ? 1.0F : 0.0F);
          }
        }
      });
    }
  };
}

Kernel prepare(const AveragePool& op, const Context& context) {
  return [op, images = context.floats(op.images), means = context.floats(op.means)](void*) {
    const float share = 1 / static_cast<float>(op.pixels);
    if (!op.backward) std::fill_n(means, op.means.count, 0.0F);
    for (Index pixel = 0; pixel < op.batch * op.pixels; ++pixel) {
      float* mean = means + pixel / op.pixels * op.channels;
      float* values = images + pixel * op.channels;
      if (op.backward) {
        for (Index c = 0; c < op.channels; ++c) values[c] = mean[c] * share;
      } else {
        for (Index c = 0; c < op.channels; ++c) mean[c] += values[c] * share;
      }
    }
  };
}

}  // namespace gpuaccept::models::cpu
