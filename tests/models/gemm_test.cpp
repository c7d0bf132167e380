#include "models/backend/cpu/gemm.hpp"

#include <array>

#include "models/backend/cpu/cpu_backend.hpp"
#include "tests/support/catch.hpp"

using namespace gpuaccept::models;

TEST_CASE("the CPU's product is exact for whole numbers, across the edges of its tiles and blocks") {
  const std::array<Index, 3> shapes[] = {{1, 1, 1}, {7, 65, 5}, {13, 530, 9}, {9, 19, 530}, {1600, 3, 4}, {4, 80, 270}};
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
