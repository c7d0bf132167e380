#include "models/backend/cpu/gemm.hpp"

#include <array>

#include "models/backend/cpu/cpu_backend.hpp"
#include "models/verify/checks.hpp"
#include "tests/support/catch.hpp"

using namespace gpuaccept::models;

TEST_CASE("the CPU's product is exact for whole numbers, across the edges of its tiles and blocks") {
  const std::array<Index, 3> shapes[] = {{1, 1, 1},    {7, 65, 5},   {13, 530, 9},    {9, 19, 530},
                                         {1600, 3, 4}, {4, 80, 270}, {18, 515, 1030}, {8, 512, 530}};
  std::uint64_t key = 0;
  const auto whole_numbers = [&](Index count) {
    std::vector<float> values(count);
    ++key;
    for (Index i = 0; i < count; ++i) values[i] = static_cast<float>(random_below(key, i, 9) - 4);
    return values;
  };
  for (const int threads : {1, 3}) {
    const auto backend = make_cpu_backend(threads);
    for (const auto& [m, n, k] : shapes) {
      for (int form = 0; form < 8; ++form) {
        const bool a_transposed = (form & 1) != 0, b_transposed = (form & 2) != 0, adds = (form & 4) != 0;
        const std::vector<float> a_values = whole_numbers((m + 1) * (k + 1));
        const std::vector<float> b_values = whole_numbers((k + 1) * (n + 1));
        const cpu::Operand a{a_values.data(), 1 + (a_transposed ? m : k), a_transposed};
        const cpu::Operand b{b_values.data(), 1 + (b_transposed ? k : n), b_transposed};
        std::vector<float> out = whole_numbers(m * (n + 1));
        std::vector<float> expected = out;  // the last column is no part of the result, and must stay
        for (Index row = 0; row < m; ++row) {
          for (Index column = 0; column < n; ++column) {
            float& sum = expected[row * (n + 1) + column];
            if (!adds) sum = 0;
            for (Index i = 0; i < k; ++i) sum += 2 * *a.from(row, i).data * *b.from(i, column).data;
          }
        }
        cpu::gemm(m, n, k, 2, a, b, adds ? out.data() : nullptr, out.data(), n + 1);
        INFO(m << " x " << n << " x " << k << ", form " << form << ", threads " << threads);
        CHECK((out == expected));
      }
    }
  }
}

TEST_CASE("Winograd's convolution gives what the plain sums do, in all three passes") {
  const Window window{.batch = 15, .in_size = 10, .in_channels = 64, .out_channels = 80, .kernel = 3, .stride = 1};
  // Wide enough for it, with more tiles than it takes at once, and some that overhang
  constexpr Index pixels = 1500;
  std::vector<std::vector<float>> given;
  for (const Index count : {pixels * 64, Index{80} * 9 * 64, pixels * 80}) {
    std::vector<float>& values = given.emplace_back(count);
    for (Index i = 0; i < count; ++i) values[i] = random_signed(count, i);
  }
  std::vector<std::vector<float>> expected{std::vector<float>(pixels * 64), std::vector<float>(given[1].size()),
                                           std::vector<float>(pixels * 80)};
  for (Index tap = 0; tap < pixels * 9; ++tap) {
    const Index pixel = tap / 9;
    const Index row = pixel / 10 % 10 + tap % 9 / 3 - 1;
    const Index column = pixel % 10 + tap % 3 - 1;
    for (Index pair = 0; pair < Index{80} * 64 && std::min(row, column) >= 0 && std::max(row, column) < 10; ++pair) {
      const Index x = (pixel / 100 * 100 + row * 10 + column) * 64 + pair % 64;
      const Index w = (pair / 64 * 9 + tap % 9) * 64 + pair % 64;
      const Index y = pixel * 80 + pair / 64;
      expected[0][x] += given[1][w] * given[2][y];
      expected[1][w] += given[0][x] * given[2][y];
      expected[2][y] += given[0][x] * given[1][w];
    }
  }
  const auto backend = make_cpu_backend(2);
  using enum Convolution::Pass;
  for (int result = 0; const auto pass : {input_gradient, filter_gradient, forward}) {
    std::vector<std::vector<float>> found = given;
    Addresses addresses;
    for (std::vector<float>& values : found) addresses.buffers.push_back(reinterpret_cast<std::byte*>(values.data()));
    backend->prepare(Convolution{pass, window, Precision::fp32, {0}, {1}, {2}}, addresses)(nullptr);
    CHECK(largest_error(found[result], expected[result]) < 5e-5);
    ++result;
  }
}
