#include "reporting/results/self_test.hpp"

#include <fmt/format.h>

namespace gpuaccept {

std::string SelfTestItem::describe() const {
  if (outcome == Outcome::skipped || std::isinf(error)) return fmt::format("{} in {}: {}", name, precision, detail);
  return fmt::format("{} in {}: {} is off by {:.2g}, of {:g} allowed", name, precision, detail, error, tolerance);
}

}  // namespace gpuaccept
