// 3x3 convolutions by Winograd's F(4x4, 3x3), as in Lavin and Gray, "Fast Algorithms for Convolutional Neural
// Networks". A tile of 4x4 outputs takes 36 multiplications for each pair of channels, in place of 144. Each of the 36
// places of a transformed tile is one matrix product over all tiles.
#include <array>

#include "models/backend/cpu/kernels.hpp"

namespace gpuaccept::models::cpu {
namespace {

constexpr int tile_side = 4;
constexpr int patch_side = 6;
constexpr int places = patch_side * patch_side;
constexpr Index tiles_at_once = 132;

template <std::size_t Rows, std::size_t Columns>
using Coefficients = std::array<std::array<float, Columns>, Rows>;

template <std::size_t Rows, std::size_t Columns>
constexpr Coefficients<Columns, Rows> transposed(const Coefficients<Rows, Columns>& matrix) {
  Coefficients<Columns, Rows> result{};
  for (std::size_t i = 0; i < Rows * Columns; ++i) result[i % Columns][i / Columns] = matrix[i / Columns][i % Columns];
  return result;
}

// For the points 0, 1, -1, 2, -2 and infinity.
constexpr Coefficients<6, 6> from_patch{{{4, 0, -5, 0, 1, 0},
                                         {0, -4, -4, 1, 1, 0},
                                         {0, 4, -4, -1, 1, 0},
                                         {0, -2, -1, 2, 1, 0},
                                         {0, 2, -1, -2, 1, 0},
                                         {0, 4, 0, -5, 0, 1}}};
constexpr Coefficients<6, 3> from_filter{{{1.F / 4, 0, 0},
                                          {-1.F / 6, -1.F / 6, -1.F / 6},
                                          {-1.F / 6, 1.F / 6, -1.F / 6},
                                          {1.F / 24, 1.F / 12, 1.F / 6},
                                          {1.F / 24, -1.F / 12, 1.F / 6},
                                          {0, 0, 1}}};
constexpr Coefficients<4, 6> to_tile{
    {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}};
constexpr auto from_tile = transposed(to_tile);
constexpr auto to_filter = transposed(from_filter);

/// A cache line of channels.
constexpr Index line_floats = 16;

/// to(i) = the sum over j of Matrix[i][j] x from(j), on one line of channels.
template <const auto& Matrix, typename From, typename To>
void combine_lines(const From& from, const To& to) {
  constexpr int inputs = Matrix[0].size();
  constexpr int outputs = Matrix.size();
#pragma omp simd
  for (Index c = 0; c < line_floats; ++c) {
#pragma GCC unroll 6
    for (int i = 0; i < outputs; ++i) {
      float sum = -0.0F;
#pragma GCC unroll 6
      for (int j = 0; j < inputs; ++j) {
        if (Matrix[i][j] != 0) sum += Matrix[i][j] * from(j)[c];
      }
      to(i)[c] = sum;
    }
  }
}

/// to = Matrix x from x Matrix', for every channel. Both give the address of a row's and a column's first channel.
template <const auto& Matrix, typename From, typename To>
void transform_square(Index channels, const From& from, const To& to) {
  constexpr int inputs = Matrix[0].size();
  constexpr int outputs = Matrix.size();
  const float* sources[inputs][inputs];
  float* targets[outputs][outputs];
  for (int i = 0; i < inputs * inputs; ++i) sources[i / inputs][i % inputs] = from(i / inputs, i % inputs);
  for (int i = 0; i < outputs * outputs; ++i) targets[i / outputs][i % outputs] = to(i / outputs, i % outputs);
  for (Index first = 0; first < channels; first += line_floats) {
    float half_way[outputs][inputs][line_floats];
    for (int column = 0; column < inputs; ++column)
      combine_lines<Matrix>([&](int j) { return sources[j][column] + first; },
                            [&](int i) { return half_way[i][column]; });
    for (int row = 0; row < outputs; ++row)
      combine_lines<Matrix>([&](int j) { return half_way[row][j]; }, [&](int i) { return targets[row][i] + first; });
  }
}

/// [place, rows, channels]. A line between places keeps them out of each other's cache sets.
struct Planes {
  float* data;
  Index rows, channels;

  Index floats() const { return places * (rows * channels + line_floats); }
  float* plane(int place) const { return data + place * (rows * channels + line_floats); }
  auto square(Index row) const {
    return [*this, row](int i, int j) { return plane(i * patch_side + j) + row * channels; };
  }
};

class WinogradConvolution {
 public:
  WinogradConvolution(const Convolution& op, const Context& context)
      : pass_(op.pass),
        size_(op.window.in_size),
        across_(divide_up(size_, tile_side)),
        tiles_(op.window.batch * across_ * across_),
        x_(context.floats(op.input)),
        filter_(context.floats(op.filter)),
        y_(context.floats(op.output)),
        scratch_(&context.scratch),
        filters_{nullptr, op.window.out_channels, op.window.in_channels},
        inputs_{nullptr, tiles_at_once, op.window.in_channels},
        outputs_{nullptr, tiles_at_once, op.window.out_channels},
        zeros_(std::max(inputs_.channels, outputs_.channels)) {
    scratch_->reserve(filters_.floats() + inputs_.floats() + outputs_.floats());
  }

  void operator()(void* /*stream*/) {
    using enum Convolution::Pass;
    filters_.data = scratch_->data();
    inputs_.data = filters_.data + filters_.floats();
    outputs_.data = inputs_.data + inputs_.floats();
    const Index in = inputs_.channels;
    const Index out = outputs_.channels;
    // The input's gradient is a convolution with the filter turned by half a circle.
    const auto taps = [&](Index row) {
      return [=, this](int i, int j) {
        return filter_ + (9 * row + (pass_ == input_gradient ? 8 - 3 * i - j : 3 * i + j)) * in;
      };
    };
    if (pass_ != filter_gradient)
      for_each_row(out, [&](Index row) { transform_square<from_filter>(in, taps(row), filters_.square(row)); });
    for (Index first = 0; first < tiles_; first += tiles_at_once) {
      const Index count = std::min(tiles_at_once, tiles_ - first);
      if (pass_ == filter_gradient) {
        read_patches(x_, first, count, inputs_);
        for_each_row(count, [&](Index row) {
          transform_square<from_tile>(out, pixels(y_, out, first + row, 0, zeros_.data()), outputs_.square(row));
        });
        for (int place = 0; place < places; ++place) {
          float* sum = filters_.plane(place);
          gemm(out, in, count, 1, {outputs_.plane(place), out, true}, {inputs_.plane(place), in},
               first == 0 ? nullptr : sum, sum, in);
        }
      } else if (pass_ == forward) {
        convolve(x_, inputs_, first, count, outputs_, y_);
      } else {
        convolve(y_, outputs_, first, count, inputs_, x_);
      }
    }
    if (pass_ == filter_gradient)
      for_each_row(out, [&](Index row) { transform_square<to_filter>(in, filters_.square(row), taps(row)); });
  }

 private:
  /// A tile's pixels, from `margin` before it. Those beyond the image are all at `outside`.
  struct Pixels {
    float *image, *outside;
    Index size, channels, top, left;

    float* operator()(int i, int j) const {
      const bool inside = std::min(top + i, left + j) >= 0 && std::max(top + i, left + j) < size;
      return inside ? image + ((top + i) * size + left + j) * channels : outside;
    }
  };
  Pixels pixels(float* images, Index channels, Index tile, Index margin, float* outside) const {
    return {images + tile / (across_ * across_) * size_ * size_ * channels,
            outside,
            size_,
            channels,
            tile / across_ % across_ * tile_side - margin,
            tile % across_ * tile_side - margin};
  }

  void read_patches(float* images, Index first, Index count, const Planes& to) {
    for_each_row(count, [&](Index row) {
      transform_square<from_patch>(to.channels, pixels(images, to.channels, first + row, 1, zeros_.data()),
                                   to.square(row));
    });
  }

  void convolve(float* source, const Planes& patches, Index first, Index count, const Planes& products, float* target) {
    read_patches(source, first, count, patches);
    for (int place = 0; place < places; ++place) {
      gemm(count, products.channels, patches.channels, 1, {patches.plane(place), patches.channels},
           {filters_.plane(place), filters_.channels, pass_ == Convolution::Pass::forward}, nullptr,
           products.plane(place), products.channels);
    }
    for_each_row(count, [&](Index row) {
      float* spent = products.square(row)(0, 0);  // each line of it is read before that line of the tile is written
      transform_square<to_tile>(products.channels, products.square(row),
                                pixels(target, products.channels, first + row, 0, spent));
    });
  }

  Convolution::Pass pass_;
  Index size_, across_, tiles_;
  float *x_, *filter_, *y_;
  Scratch* scratch_;
  Planes filters_, inputs_, outputs_;
  std::vector<float> zeros_;
};

}  // namespace

// Few channels do not repay the transforms, and small images do not repay the filter's.
bool suits_winograd(const Window& window) {
  const auto is_wide = [](Index channels) { return channels >= 64 && channels % line_floats == 0; };
  return window.kernel == 3 && window.stride == 1 && window.in_size >= 10 && is_wide(window.in_channels) &&
         is_wide(window.out_channels);
}

Kernel prepare_by_winograd(const Convolution& op, const Context& context) { return WinogradConvolution(op, context); }

}  // namespace gpuaccept::models::cpu
