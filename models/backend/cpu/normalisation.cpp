// Batch norm and layer norm. Batch norm sums up to a million rows, so it does so in doubles.
#include <algorithm>
#include <cmath>

#include "models/backend/cpu/kernels.hpp"
#include "models/backend/cpu/relu.hpp"

namespace gpuaccept::models::cpu {
namespace {

/// Two sums for each column, over rows that the threads share.
template <typename Sum>
class ColumnSums {
 public:
  explicit ColumnSums(Index columns) : columns_(columns), partials_(slices_ * 2 * columns) {}

  /// Calls add(row, first sums, second sums) for each row, and returns the totals as [2, columns].
  template <typename Add>
  const Sum* over_rows(Index rows, const Add& add) {
    on_threads(slices_, rows, [&](const Slice& slice) {
      Sum* own = partials_.data() + slice.number * 2 * columns_;
      std::fill_n(own, 2 * columns_, 0);
      vectorised([&](auto /*lanes*/) {
        for (Index row = slice.first; row < slice.end; ++row) add(row, own, own + columns_);
      });
    });
    Sum* totals = partials_.data();
    for (Index slice = 1; slice < slices_; ++slice) {
      std::transform(totals, totals + 2 * columns_, totals + slice * 2 * columns_, totals, std::plus{});
    }
    return totals;
  }

 private:
  Index slices_ = free_threads();
  Index columns_;
  std::vector<Sum> partials_;
};

}  // namespace

Kernel prepare(const BatchNorm& op, const Context& context) {
  return [op, x = context.floats(op.x), scale = context.floats(op.scale), shift = context.floats(op.shift),
          residual = OptionalRows(context.floats(op.residual), op.channels), y = context.floats(op.y),
          mask = context.bytes(op.relu_mask), mean = context.floats(op.statistics),
          running = context.floats(op.running), columns = ColumnSums<double>(op.channels)](void*) mutable {
    const Index channels = op.channels;
    const auto rows = static_cast<double>(op.rows);
    float* inverse_deviation = mean + channels;
    const double* sums = columns.over_rows(op.rows, [&](Index row, double* values, double* squares) {
#pragma omp simd
      for (Index c = 0; c < channels; ++c) {
        const double value = x[row * channels + c];
        values[c] += value;
        squares[c] += value * value;
      }
    });
    for (Index c = 0; c < channels; ++c) {
      const double average = sums[c] / rows;
      const double variance = std::max(0.0, sums[channels + c] / rows - average * average);
      const double unbiased = variance * rows / std::max(1.0, rows - 1);
      mean[c] = static_cast<float>(average);
      inverse_deviation[c] = static_cast<float>(1 / std::sqrt(variance + norm_epsilon));
      running[c] += running_statistics_rate * (mean[c] - running[c]);
      running[channels + c] += running_statistics_rate * (static_cast<float>(unbiased) - running[channels + c]);
    }
    for_each_row(op.rows, [&](Index row) {
      const float* added = residual.at(row);
      float* out = y + row * channels;
#pragma omp simd
      for (Index c = 0; c < channels; ++c) {
        out[c] = (x[row * channels + c] - mean[c]) * inverse_deviation[c] * scale[c] + shift[c] + added[c];
      }
      if (mask != nullptr) apply_relu(out, channels, mask + row * channels / 8);
    });
  };
}

Kernel prepare(const BatchNormBackward& op, const Context& context) {
  return [op, x = context.floats(op.x), scale = context.floats(op.scale), mean = context.floats(op.statistics),
          mask = context.bytes(op.relu_mask), dy = context.floats(op.dy),
          second_dy = OptionalRows(context.floats(op.second_dy), op.channels), dx = context.floats(op.dx),
          dscale = context.floats(op.dscale), dshift = context.floats(op.dshift),
          dresidual = context.floats(op.dresidual), columns = ColumnSums<double>(op.channels)](void*) mutable {
    const Index channels = op.channels;
    const float* inverse_deviation = mean + channels;
    float* before_relu = dresidual != nullptr ? dresidual : dx;  // the gradient of the sum that the ReLU took
    const double* sums = columns.over_rows(op.rows, [&](Index row, double* along_ones, double* along_x) {
      float* gradient = before_relu + row * channels;
      std::transform(dy + row * channels, dy + (row + 1) * channels, second_dy.at(row), gradient, std::plus{});
      if (mask != nullptr) apply_gate(gradient, channels, mask + row * channels / 8);
#pragma omp simd
      for (Index c = 0; c < channels; ++c) {
        along_ones[c] += gradient[c];
        along_x[c] += gradient[c] * (x[row * channels + c] - mean[c]);
      }
    });
    for (Index c = 0; c < channels; ++c) {
      dshift[c] = static_cast<float>(sums[c]);
      dscale[c] = static_cast<float>(sums[channels + c]) * inverse_deviation[c];
    }
    const float per_row = 1 / static_cast<float>(op.rows);
    for_each_row(op.rows, [&](Index row) {
#pragma omp simd
      for (Index c = 0; c < channels; ++c) {
        const Index i = row * channels + c;
        const float normalised = (x[i] - mean[c]) * inverse_deviation[c];
        dx[i] = scale[c] * inverse_deviation[c] * (before_relu[i] - (dshift[c] + normalised * dscale[c]) * per_row);
      }
    });
  };
}

Kernel prepare(const LayerNorm& op, const Context& context) {
  return [op, x = context.floats(op.x), scale = context.floats(op.scale),
          shifts = OptionalRows(context.floats(op.shift), op.width), y = context.floats(op.y),
          statistics = context.floats(op.statistics)](void*) {
    const Index width = op.width;
    for_each_row(op.rows, [&](Index row) {
      const float* in = x + row * width;
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (Index c = 0; c < width; ++c) sum += in[c];
      const float mean = op.shift ? sum / static_cast<float>(width) : 0;
      const float* shift = shifts.at(0);
      float squares = 0;
#pragma omp simd reduction(+ : squares)
      for (Index c = 0; c < width; ++c) squares += (in[c] - mean) * (in[c] - mean);
      const float inverse_deviation = 1 / std::sqrt(squares / static_cast<float>(width) + norm_epsilon);
      statistics[2 * row] = mean;
      statistics[2 * row + 1] = inverse_deviation;
      for (Index c = 0; c < width; ++c) y[row * width + c] = (in[c] - mean) * inverse_deviation * scale[c] + shift[c];
    });
  };
}

Kernel prepare(const LayerNormBackward& op, const Context& context) {
  return [op, x = context.floats(op.x), scale = context.floats(op.scale), statistics = context.floats(op.statistics),
          dy = context.floats(op.dy), dx = context.floats(op.dx), dscale = context.floats(op.dscale),
          dshift = context.floats(op.dshift), residuals = OptionalRows(context.floats(op.residual_dx), op.width),
          columns = ColumnSums<float>(op.width)](void*) mutable {
    const Index width = op.width;
    const float* sums = columns.over_rows(op.rows, [&](Index row, float* scale_sums, float* shift_sums) {
      const float mean = statistics[2 * row];
      const float inverse_deviation = statistics[2 * row + 1];
      const float* in = x + row * width;
      const float* gradient = dy + row * width;
      float along_ones = 0;
      float along_x = 0;
#pragma omp simd reduction(+ : along_ones, along_x)
      for (Index c = 0; c < width; ++c) {
        const float normalised = (in[c] - mean) * inverse_deviation;
        along_ones += gradient[c] * scale[c];
        along_x += gradient[c] * scale[c] * normalised;
        scale_sums[c] += gradient[c] * normalised;
        shift_sums[c] += gradient[c];
      }
      if (dshift == nullptr) along_ones = 0;
      const float* residual = residuals.at(row);
#pragma omp simd
      for (Index c = 0; c < width; ++c) {
        const float removed = (along_ones + (in[c] - mean) * inverse_deviation * along_x) / static_cast<float>(width);
        dx[row * width + c] = inverse_deviation * (gradient[c] * scale[c] - removed) + residual[c];
      }
    });
    std::copy_n(sums, width, dscale);
    if (dshift != nullptr) std::copy_n(sums + width, width, dshift);
  };
}

}  // namespace gpuaccept::models::cpu
