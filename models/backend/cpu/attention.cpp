// Causal attention, with a thread for each head of keys. It takes a band of queries at a time: their scores stay in the
// cache, and the keys that come after the band are never multiplied.
#include <utility>

#include "models/backend/cpu/kernels.hpp"
#include "models/backend/cpu/softmax.hpp"

namespace gpuaccept::models::cpu {
namespace {

constexpr Index band_rows = 96;

/// Queries [first, seen), which see keys [0, seen).
struct Band {
  Index first, seen;

  Index rows() const { return seen - first; }
};

/// One head of one sample, and its thread's memory.
class Head {
 public:
  Head(const AttentionShape& shape, Index number, float* memory)
      : width(shape.head_width),
        y_stride(shape.batch * shape.heads * width),
        scale(1 / std::sqrt(static_cast<float>(width))),
        shape_(shape),
        positions_(shape.positions),
        number_(number),
        free_(memory) {}

  /// Queries, keys and values, their gradients, and two bands.
  static Index floats_needed(const AttentionShape& shape) {
    return round_up(shape.positions, Scratch::alignment) * (6 * shape.head_width + 2 * band_rows);
  }
  float* take(Index columns) {
    return std::exchange(free_, free_ + round_up(positions_, Scratch::alignment) * columns);
  }

  /// Its [position, 3, width] of the projections. In place, the rows are too far apart to stay in the cache.
  float* gather(const float* qkv) {
    float* own = take(3 * width);
    for_each_vector([&](Index packed, Index at, Projection /*part*/) { std::copy_n(qkv + packed, width, own + at); });
    return own;
  }
  /// The heads of a group, which must come in order, add up the gradients of the keys and values that they share.
  void scatter(const float* own, float* qkv) const {
    for_each_vector([&](Index packed, Index at, Projection part) {
      if (part == Projection::query || number_ % shape_.group() == 0) {
        std::copy_n(own + at, width, qkv + packed);
      } else {
        std::transform(own + at, own + at + width, qkv + packed, qkv + packed, std::plus{});
      }
    });
  }

  Operand queries(const float* own, const Band& band) const { return {own + band.first * 3 * width, 3 * width}; }
  Operand keys(const float* own, bool transposed = false) const { return {own + width, 3 * width, transposed}; }
  Operand values(const float* own, bool transposed = false) const { return {own + 2 * width, 3 * width, transposed}; }
  void score(const float* own, const Band& band, float* scores) const {
    gemm(band.rows(), band.seen, width, scale, queries(own, band), keys(own, true), nullptr, scores, band.seen);
  }

  Index y_at(Index position) const { return position * y_stride + number_ * width; }
  Index statistic_at(Index position) const { return number_ * positions_ + position; }

  /// From the last band to the first, so that the first one visited sees every key.
  template <typename Visit>
  void for_each_band(const Visit& visit) const {
    for (Index first = (positions_ - 1) / band_rows * band_rows; first >= 0; first -= band_rows) {
      visit(Band{first, std::min(positions_, first + band_rows)});
    }
  }

  const Index width, y_stride;
  const float scale;

 private:
  template <typename Visit>
  void for_each_vector(const Visit& visit) const {
    for (const Projection part : {Projection::query, Projection::key, Projection::value}) {
      const HeadLayout layout = shape_.layout_of(part);
      const Index head = number_ * layout.heads / shape_.heads;
      for (Index row = 0; row < positions_; ++row)
        visit(layout.first + (row * shape_.batch * layout.heads + head) * layout.stride,
              (3 * row + static_cast<Index>(part)) * width, part);
    }
  }

  AttentionShape shape_;
  Index positions_, number_;
  float* free_;
};

template <typename Work>
Kernel for_each_head(const AttentionShape& shape, Scratch& scratch, const Work& work) {
  const Index slices = std::min(free_threads(), shape.batch * shape.kv_heads);
  scratch.reserve(slices * Head::floats_needed(shape));
  return [=, &scratch](void*) {
    on_threads(slices, shape.batch * shape.kv_heads, [&](const Slice& slice) {
      for (Index number = slice.first * shape.group(); number < slice.end * shape.group(); ++number) {
        work(Head(shape, number, scratch.data() + slice.number * Head::floats_needed(shape)));
      }
    });
  };
}

}  // namespace

Kernel prepare(const Rotary& op, const Context& context) {
  return
      [op, turns = context.floats(op.turns), packed = context.floats(op.packed), qkv = context.floats(op.qkv)](void*) {
        const Index width = op.shape.head_width;
        const float direction = op.backward ? -1 : 1;
        for_each_row(op.shape.rows(), [&](Index row) {
          const float* turn = turns + row / op.shape.batch * width;
          for (Index column = 0; column < op.shape.packed_width(); column += width) {
            float* from = packed + row * op.shape.packed_width() + column;
            float* to = qkv + op.place_of(row, column);
            if (op.backward) std::swap(from, to);
            if (!op.is_turned(column)) {
              std::copy_n(from, width, to);
              continue;
            }
            for (Index i = 0; i < width; i += 2) {
              const float sine = direction * turn[i + 1];
              to[i] = from[i] * turn[i] - from[i + 1] * sine;
              to[i + 1] = from[i] * sine + from[i + 1] * turn[i];
            }
          }
        });
      };
}

Kernel prepare(const Attention& op, const Context& context) {
  const float* qkv = context.floats(op.qkv);
  float* y = context.floats(op.y);
  float* log_sum_exp = context.floats(op.log_sum_exp);
  return for_each_head(op.shape, context.scratch, [=](Head head) {
    const float* own = head.gather(qkv);
    float* weights = head.take(band_rows);
    head.for_each_band([&](const Band& band) {
      head.score(own, band, weights);
      for_each_row(band.rows(), [&](Index row) {
        float* values = weights + row * band.seen;
        const Index position = band.first + row;
        log_sum_exp[head.statistic_at(position)] = softmax_in_place(values, position + 1);
        std::fill(values + position + 1, values + band.seen, 0.0F);
      });
      gemm(band.rows(), head.width, band.seen, 1, {weights, band.seen}, head.values(own), nullptr,
           y + head.y_at(band.first), head.y_stride);
    });
  });
}

Kernel prepare(const AttentionBackward& op, const Context& context) {
  const float* qkv = context.floats(op.qkv);
  const float* dy = context.floats(op.dy);
  const float* log_sum_exp = context.floats(op.log_sum_exp);
  float* dqkv = context.floats(op.dqkv);
  return for_each_head(op.shape, context.scratch, [=, positions = op.shape.positions](Head head) {
    const Index width = head.width;
    const float* own = head.gather(qkv);
    float* gradients = head.take(3 * width);
    float* weights = head.take(band_rows);
    float* dscores = head.take(band_rows);
    head.for_each_band([&](const Band& band) {
      const Operand band_dy{dy + head.y_at(band.first), head.y_stride};
      head.score(own, band, weights);
      gemm(band.rows(), band.seen, width, 1, band_dy, head.values(own, true), nullptr, dscores, band.seen);
      for_each_row(band.rows(), [&](Index row) {
        float* values = weights + row * band.seen;
        const Index count = band.first + row + 1;
        const float normaliser = log_sum_exp[head.statistic_at(band.first + row)];
        for (Index i = 0; i < count; ++i) values[i] = exponential(values[i] - normaliser);
        std::fill(values + count, values + band.seen, 0.0F);
        softmax_row_backward(values, dscores + row * band.seen, dscores + row * band.seen, count, band.seen);
      });
      gemm(band.rows(), width, band.seen, head.scale, {dscores, band.seen}, head.keys(own), nullptr,
           gradients + band.first * 3 * width, 3 * width);
      const auto add_to = [&](float* sum, float alpha, const float* square, Operand b) {
        gemm(band.seen, width, band.rows(), alpha, {square, band.seen, true}, b, band.seen == positions ? nullptr : sum,
             sum, 3 * width);
      };
      add_to(gradients + width, head.scale, dscores, head.queries(own, band));
      add_to(gradients + 2 * width, 1, weights, band_dy);
    });
    head.scatter(gradients, dqkv);
  });
}

}  // namespace gpuaccept::models::cpu
