#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "reporting/analysis/performance.hpp"
#include "reporting/evidence/evidence.hpp"
#include "reporting/results/verdict.hpp"

// Every rule. To add one, declare it here and list it in judge.cpp, which fills in each check's `id` and `required`.

namespace gpuaccept::acceptance {

/// What a rule may look at.
struct Case {
  const Evidence& evidence;
  const Criteria& criteria;
  std::vector<analysis::Performance> tests;
};

/// A rule gives no check where the evidence has nothing for it.
using Checks = std::vector<Check>;

// speed_rules.cpp: one check for each test.
Checks check_throughput(const Case& the_case);
Checks check_scaling_efficiency(const Case& the_case);
Checks check_step_time(const Case& the_case);
Checks check_stability(const Case& the_case);
Checks check_step_drift(const Case& the_case);
Checks check_step_jitter(const Case& the_case);
Checks check_input_consistency(const Case& the_case);

// plan_rules.cpp: for `accept`.
/// One check for each test that had several groups.
Checks check_slow_group(const Case& the_case);
/// One check for each plan, and one for each of its rows that the allocation could not run.
Checks check_plan(const Case& the_case);
void blame_groups(Check& check, const std::vector<const analysis::Performance*>& groups);

// inventory_rule.cpp: for each run and survey that took one.
Checks check_inventory(const Case& the_case);
Checks judge_inventory(const Results& results);

/// survey_rules.cpp: adds the checks and figures of `preflight` and `energy`, which the other rules do not cover.
void judge_surveys(const Case& the_case, Verdict& verdict);

// run_rules.cpp: one check for each run.
Checks check_gpu_present(const Case& the_case);
Checks check_completion(const Case& the_case);
Checks check_communication(const Case& the_case);
Checks check_integrity(const Case& the_case);
/// Gives a check only for evidence that must never pass: a drill, a tiny model, a mix of GPU models.
Checks check_representative(const Case& the_case);

// gpu_rules.cpp, fault_rules.cpp and transport_rule.cpp: checks for each run, then for the given logs and tables.
Checks check_utilization(const Case& the_case);
Checks check_temperature(const Case& the_case);
Checks check_memory_growth(const Case& the_case);
Checks check_hardware_errors(const Case& the_case);
Checks check_transport(const Case& the_case);
Checks check_completion_and_logs(const Case& the_case);
Checks check_communication_and_logs(const Case& the_case);
Checks check_integrity_and_logs(const Case& the_case);

// probe_rules.cpp: one check for each run.
Checks check_straggler(const Case& the_case);
Checks check_floor(const Case& the_case);
/// The part of `integrity` that rests on replicas' weights, fingerprints and the memory pattern.
Check compare_gpus_results(const Results& results);

inline constexpr std::string_view nvml_advice =
    "Check that nvidia-smi works inside the job. A container needs 'utility' in NVIDIA_DRIVER_CAPABILITIES.";

/// The `not_measured` check of a run that has no telemetry; nothing if it has some.
std::optional<Check> without_telemetry(const Results& results);

/// Among several runs, starts a check's detail with its run's file.
void name_the_run(Check& check, const Case& the_case, const Run& run);

// fabric_rule.cpp and collective_integrity.cpp: one check for each pass over the fabric.
Checks check_fabric(const Case& the_case);
Checks check_collective_results(const Case& the_case);

/// Adds these ranks, and their hosts, to a check's culprits.
void blame(Check& check, const Results& results, const std::vector<int>& ranks);

/// Gives `throughput` checks that fall short their advice, by the playbook's decision tree and the other checks.
void advise_on_throughput(Checks& checks, const Case& the_case);

}  // namespace gpuaccept::acceptance
