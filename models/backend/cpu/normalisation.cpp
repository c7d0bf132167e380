// Batch norm and layer norm. Batch norm sums up to a million rows, so it does so in doubles.
#include <algorithm>
#include <cmath>

#include "models/backend/cpu/kernels.hpp"

namespace gpuaccept::models::cpu {
namespace {

/// A row of `count` zeros that stands in for an absent operand, so that inner loops have no branches.
struct OptionalRows {
  OptionalRows(const float* rows, Index count) : rows_(rows), zeros_(count) {}
  const float* at(Index row) const { return rows_ == nullptr ? zeros_.data() : rows_ + row * std::ssize(zeros_); }

 private:
  const float* rows_;
  std::vector<float> zeros_;
};

}  // namespace

Kernel prepare(const BatchNorm& op, const Context& context) {
  return [op, x = context.floats(op.x), scale = context.floats(op.scale), shift = context.floats(op.shift),
          residual = OptionalRows(context.floats(op.residual), op.channels), y = context.floats(op.y),
          mask = context.bytes(op.relu_mask), mean = context.floats(op.statistics),
          running = context.floats(op.running), sums = std::vector<double>(2 * op.channels)](void*) mutable {
    const Index channels = op.channels;
    const auto rows = static_cast<double>(op.rows);
    float* inverse_deviation = mean + channels;
    std::ranges::fill(sums, 0.0);
    for (Index row = 0; row < op.rows; ++row) {
      for (Index c = 0; c < channels; ++c) {
        const double value = x[row * channels + c];
        sums[c] += value;
        sums[channels + c] += value * value;
      }
    }
    for (Index c = 0; c < channels; ++c) {
      const double average = sums[c] / rows;
      const double variance = std::max(0.0, sums[channels + c] / rows - average * average);
      const double unbiased = variance * rows / std::max(1.0, rows - 1);
      mean[c] = static_cast<float>(average);
      inverse_deviation[c] = static_cast<float>(1 / std::sqrt(variance + norm_epsilon));
      running[c] += running_statistics_rate * (mean[c] - running[c]);
      running[channels + c] += running_statistics_rate * (static_cast<float>(unbiased) - running[channels + c]);
    }
#pragma omp parallel for
    for (Index row = 0; row < op.rows; ++row) {
      const float* added = residual.at(row);
      float* out = y + row * channels;
      for (Index c = 0; c < channels; ++c) {
        out[c] = (x[row * channels + c] - mean[c]) * inverse_deviation[c] * scale[c] + shift[c] + added[c];
      }
      if (mask != nullptr) apply_relu(out, channels, mask + row * channels / 8);
    }
  };
}

Kernel prepare(const BatchNormBackward& op, const Context& context) {
  return [op, x = context.floats(op.x), scale = context.floats(op.scale), mean = context.floats(op.statistics),
          mask = context.bytes(op.relu_mask), dy = context.floats(op.dy),
          second_dy = OptionalRows(context.floats(op.second_dy), op.channels), dx = context.floats(op.dx),
          dscale = context.floats(op.dscale), dshift = context.floats(op.dshift),
          dresidual = context.floats(op.dresidual), sums = std::vector<double>(2 * op.channels)](void*) mutable {
    const Index channels = op.channels;
    const float* inverse_deviation = mean + channels;
    float* before_relu = dresidual != nullptr ? dresidual : dx;  // the gradient of the sum that the ReLU took
    std::ranges::fill(sums, 0.0);
    for (Index row = 0; row < op.rows; ++row) {
      float* gradient = before_relu + row * channels;
      std::transform(dy + row * channels, dy + (row + 1) * channels, second_dy.at(row), gradient, std::plus{});
      if (mask != nullptr) apply_gate(gradient, channels, mask + row * channels / 8);
      for (Index c = 0; c < channels; ++c) {
        sums[c] += gradient[c];
        sums[channels + c] += gradient[c] * (x[row * channels + c] - mean[c]);
      }
    }
    for (Index c = 0; c < channels; ++c) {
      dshift[c] = static_cast<float>(sums[c]);
      dscale[c] = static_cast<float>(sums[channels + c]) * inverse_deviation[c];
    }
    const float per_row = 1 / static_cast<float>(op.rows);
#pragma omp parallel for
    for (Index row = 0; row < op.rows; ++row) {
#pragma omp simd
      for (Index c = 0; c < channels; ++c) {
        const Index i = row * channels + c;
        const float normalised = (x[i] - mean[c]) * inverse_deviation[c];
        dx[i] = scale[c] * inverse_deviation[c] * (before_relu[i] - (dshift[c] + normalised * dscale[c]) * per_row);
      }
    }
  };
}

Kernel prepare(const LayerNorm& op, const Context& context) {
  return [op, x = context.floats(op.x), scale = context.floats(op.scale), shift = context.floats(op.shift),
          y = context.floats(op.y), statistics = context.floats(op.statistics)](void*) {
    const Index width = op.width;
#pragma omp parallel for
    for (Index row = 0; row < op.rows; ++row) {
      const float* in = x + row * width;
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (Index c = 0; c < width; ++c) sum += in[c];
      const float mean = sum / static_cast<float>(width);
      float squares = 0;
#pragma omp simd reduction(+ : squares)
      for (Index c = 0; c < width; ++c) squares += (in[c] - mean) * (in[c] - mean);
      const float inverse_deviation = 1 / std::sqrt(squares / static_cast<float>(width) + norm_epsilon);
      statistics[2 * row] = mean;
      statistics[2 * row + 1] = inverse_deviation;
      for (Index c = 0; c < width; ++c) y[row * width + c] = (in[c] - mean) * inverse_deviation * scale[c] + shift[c];
    }
  };
}

Kernel prepare(const LayerNormBackward& op, const Context& context) {
  return [op, x = context.floats(op.x), scale = context.floats(op.scale), statistics = context.floats(op.statistics),
          dy = context.floats(op.dy), dx = context.floats(op.dx), dscale = context.floats(op.dscale),
          dshift = context.floats(op.dshift)](void*) {
    const Index width = op.width;
    std::fill_n(dscale, width, 0.0F);
    std::fill_n(dshift, width, 0.0F);
    for (Index row = 0; row < op.rows; ++row) {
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
        dscale[c] += gradient[c] * normalised;
        dshift[c] += gradient[c];
      }
      for (Index c = 0; c < width; ++c) {
        const float removed = (along_ones + (in[c] - mean) * inverse_deviation * along_x) / static_cast<float>(width);
        dx[row * width + c] = inverse_deviation * (gradient[c] * scale[c] - removed);
      }
    }
  };
}

}  // namespace gpuaccept::models::cpu
