#include "reporting/rules/all_rules.hpp"

#include <type_traits>

#include "reporting/text/lists.hpp"

namespace gpuaccept::acceptance {
namespace {

static_assert(!std::is_default_constructible_v<RetestRule> && !std::is_aggregate_v<RetestRule>,
              "a rule that does not say how it can be retested must not compile");

std::vector<PolicySection> policy_sections() {
  using namespace rules;
  // Sites keep the printed policy under version control, so these stay at its end and in this order.
  constexpr std::array last{&fabric,          &straggler,          &rules::floor, &utilization, &temperature,
                            &memory_growth,   &memory_released,    &gpu_used,     &clock_held,  &transport,
                            &hardware_errors, &rules::collectives, &stalls,       &clocks};
  std::array in_order = all;
  std::ranges::stable_sort(in_order, {}, [&](const Rule* rule) {
    const auto* place = std::ranges::find(last, rule);
    return place == last.end() ? -1 : place - last.begin();
  });
  static constexpr std::array switches{allow_tiny_model, judge_speed_on_cpu};
  std::vector<PolicySection> sections{{"run", "", switches}};
  for (const Rule* rule : in_order) {
    if (!rule->limits.empty()) sections.push_back({rule->id, rule->value, rule->limits});
  }
  return sections;
}

}  // namespace

const Rule* find_rule(std::string_view id) {
  const auto* found = std::ranges::find(rules::all, id, &Rule::id);
  return found == rules::all.end() ? nullptr : *found;
}

Policy parse_policy(std::string_view toml_bytes, const std::string& file) {
  return {toml_bytes, file, policy_sections()};
}

Waivers parse_waivers(std::string_view toml_bytes, const std::string& file) {
  return read_waivers(toml_bytes, file, each_of(rules::all, [](const Rule* rule) { return std::string(rule->id); }));
}

std::string to_toml(const Policy& policy) { return policy.to_toml(policy_sections()); }

}  // namespace gpuaccept::acceptance
