#include "reporting/results/verdict.hpp"

#include <array>

namespace gpuaccept {

std::string_view name_of(Status status) {
  constexpr std::array names{"pass", "warn", "fail", "not_measured", "not_applicable"};
  return names.at(static_cast<std::size_t>(status));
}

std::string_view name_of(Outcome outcome) {
  constexpr std::array names{"PASS", "WARN", "INCOMPLETE", "FAIL"};
  return names.at(static_cast<std::size_t>(outcome));
}

std::string_view name_of(Scope scope) {
  constexpr std::array names{"acceptance", "performance", "partial"};
  return names.at(static_cast<std::size_t>(scope));
}

std::string_view name_of(Source source) {
  constexpr std::array names{"playbook", "ours", "overridden"};
  return names.at(static_cast<std::size_t>(source));
}

}  // namespace gpuaccept
