#include <algorithm>
#include <bit>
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

void keep_larger(const float* __restrict values, std::uint8_t place, Index count, float* __restrict largest,
                 std::uint8_t* __restrict winner) {
  for (Index c = 0; c < count; ++c) {
    const int stays = values[c] <= largest[c] ? ~0 : 0;  // a mask, since a branch would be wrong half the time
    largest[c] =
        std::bit_cast<float>((std::bit_cast<int>(largest[c]) & stays) | (std::bit_cast<int>(values[c]) & ~stays));
    winner[c] = static_cast<std::uint8_t>((winner[c] & stays) | (place & ~stays));
  }
}

void add_where_won(const float* __restrict dy, const std::uint8_t* __restrict winner, std::uint8_t place, Index count,
                   float* __restrict dx) {
  for (Index c = 0; c < count; ++c) dx[c] += dy[c] * static_cast<float>(static_cast<int>(winner[c] == place));
}

}  // namespace

Kernel prepare(const MaxPool& op, const Context& context) {
  return [op, x = context.floats(op.x), y = context.floats(op.y), winner = context.bytes(op.winner)](void*) {
    const Index channels = op.window.in_channels;
    for_each_row(op.window.batch, [&](Index image) {
      const Index per_image = op.y.count / op.window.batch;
      std::fill_n(y + image * per_image, per_image, -std::numeric_limits<float>::infinity());
      for_each_tap(op.window, image, [&](Index out, Index in, std::uint8_t place) {
        keep_larger(x + in * channels, place, channels, y + out * channels, winner + out * channels);
      });
    });
  };
}

Kernel prepare(const MaxPoolBackward& op, const Context& context) {
  return [op, winner = context.bytes(op.winner), dy = context.floats(op.dy), second_dy = context.floats(op.second_dy),
          dx = context.floats(op.dx)](void*) {
    const Index channels = op.window.in_channels;
    for_each_row(op.window.batch, [&](Index image) {
      const Index per_image = op.dx.count / op.window.batch;
      std::fill_n(dx + image * per_image, per_image, 0.0F);
      for_each_tap(op.window, image, [&](Index out, Index in, std::uint8_t place) {
        for (const float* gradient : {dy, second_dy}) {
          if (gradient == nullptr) continue;
          add_where_won(gradient + out * channels, winner + out * channels, place, channels, dx + in * channels);
        }
      });
    });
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
