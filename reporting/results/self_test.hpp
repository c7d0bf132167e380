#pragma once

#include <cstdint>
#include <string>

#include <fmt/format.h>

namespace gpuaccept {

/// One op or step of the self-test, in one precision, on one rank.
struct SelfTestItem {
  enum class Outcome : std::uint8_t { passed, failed, skipped };

  std::string name;
  std::string precision;
  Outcome outcome = Outcome::failed;
  double error = 0;  ///< infinite if there was no result to compare
  double tolerance = 0;
  std::string detail;  ///< which result was the worst; the library's message; or why it was skipped
  int rank = 0;

  static constexpr void fields(auto& field) {
    using Item = SelfTestItem;
    field.others(&Item::name, &Item::precision, &Item::outcome, &Item::error, &Item::tolerance, &Item::detail,
                 &Item::rank);
  }
  std::string describe() const {
    if (outcome == Outcome::skipped || std::isinf(error)) return fmt::format("{} in {}: {}", name, precision, detail);
    return fmt::format("{} in {}: {} is off by {:.2g}, of {:g} allowed", name, precision, detail, error, tolerance);
  }
};

}  // namespace gpuaccept
