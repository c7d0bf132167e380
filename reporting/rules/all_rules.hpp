#pragma once

#include <array>

#include "reporting/rules/rule.hpp"

// The table of rules. To add one, define it in a file of this folder, and then declare it and list it here.

namespace gpuaccept::acceptance {

namespace rules {

extern const Rule gpu_present, representative, completion, set_aside, plan, coverage, communication;
extern const Rule throughput, scaling_efficiency, step_time;
extern const Rule stability, step_drift, step_jitter, goodput, slow_group, input_consistency;
extern const Rule utilization, temperature, memory_growth, hardware_errors;
extern const Rule inventory, order, transport, fabric, nvlink_domain, bisection, collectives, all_to_all;
extern const Rule straggler, stalls, clocks, floor, integrity, storage;
extern const Rule burn, burn_formats, burn_power;
extern const Rule energy, gpu_used, memory_released, clock_held;
extern const Rule selftest, passthrough;
extern const Rule host;

// clang-format off
/// In the order in which their checks are shown.
inline constexpr std::array all{
    &gpu_present, &selftest, &inventory, &host, &order, &representative, &completion, &set_aside, &passthrough, &plan, &coverage, &communication,
    &energy, &gpu_used, &memory_released, &clock_held,
    &throughput, &scaling_efficiency, &step_time, &stability, &step_drift, &step_jitter, &goodput, &slow_group, &input_consistency,
    &utilization, &temperature, &hardware_errors, &memory_growth,
    &transport, &fabric, &nvlink_domain, &bisection, &collectives, &all_to_all, &straggler, &stalls, &clocks, &floor, &integrity,
    &burn, &burn_formats, &burn_power, &storage};
// clang-format on

}  // namespace rules

/// Null for an id that is no rule's, as those of `passthrough`'s checks are not.
const Rule* find_rule(std::string_view id);

/// The built-in policy with a TOML file's values in place of its own. Throws InputError.
Policy parse_policy(std::string_view toml_bytes, const std::string& file);
/// Throws InputError, also for a check that there is not.
Waivers parse_waivers(std::string_view toml_bytes, const std::string& file);
/// Every limit of every rule; parse_policy() reads it back.
std::string to_toml(const Policy& policy);

}  // namespace gpuaccept::acceptance
