#include <algorithm>

#include <fmt/format.h>

#include "reporting/analysis/gpu_activity.hpp"
#include "reporting/rules/findings.hpp"
#include "reporting/rules/rules.hpp"

// The rules that findings decide. Each run has a check of its own, so that a clean log cannot stand in for it.

namespace gpuaccept::acceptance {
namespace {

/// What keeps a GPU's silence from counting as health; empty when nothing does.
std::string blind_spot(const RankTelemetry& telemetry) {
  const auto compared = [&](auto counter) { return analysis::rise(telemetry, counter).has_value(); };
  if (!telemetry.problem.empty()) return telemetry.problem;
  if (!telemetry.xid_events_watched && !telemetry.kernel_log_read) {
    return "neither NVML's Xid events nor the kernel log could be read";
  }
  if (!telemetry.without_ecc && !(compared(&GpuCounters::corrected_ecc) && compared(&GpuCounters::uncorrected_ecc))) {
    return "the ECC counters could not be read";
  }
  return "";
}

Check hardware_errors_of(const Results& results) {
  std::optional<Check> found = check_of_findings("hardware_errors", findings_of(results));
  if (found) {
    found->clears_the_rest = results.telemetry.size() == results.ranks.size();
    for (std::size_t rank = 0; rank < results.telemetry.size(); ++rank) {
      const bool blamed = std::ranges::binary_search(found->hosts, results.ranks[rank].host);
      if (!blamed && !blind_spot(results.telemetry[rank]).empty()) found->clears_the_rest = false;
    }
  }
  if (found && found->status == Status::fail) return *found;
  if (std::optional<Check> unwatched = without_telemetry(results)) return *unwatched;

  const auto is_blind = [](const RankTelemetry& rank) { return !blind_spot(rank).empty(); };
  if (const auto blind = std::ranges::find_if(results.telemetry, is_blind); blind != results.telemetry.end()) {
    const auto rank = blind - results.telemetry.begin();
    return {.detail = fmt::format("not read on {} of {} GPUs, such as {} rank {}: {}",
                                  std::ranges::count_if(results.telemetry, is_blind), results.telemetry.size(),
                                  results.ranks[rank].host, rank, blind_spot(*blind)),
            .advice = std::string(nvml_advice)};
  }
  if (found) return *found;

  Check check{.status = Status::pass, .detail = "none during the run"};
  const auto note_gap = [&](std::string_view gap, auto applies) {
    const auto gpus = std::ranges::count_if(results.telemetry, applies);
    if (gpus > 0) check.detail += fmt::format("; {} on {} of {} GPUs", gap, gpus, results.telemetry.size());
  };
  note_gap("kernel log not checked", [](const RankTelemetry& rank) { return !rank.kernel_log_read; });
  note_gap("no ECC", [](const RankTelemetry& rank) { return rank.without_ecc; });
  note_gap("PCIe replays not read", [](const RankTelemetry& rank) { return !rank.after.pcie_replays; });
  return check;
}

bool shows_hardware_errors(const InputSummary& input) {
  const auto has_counters = [](const GpuSummary& gpu) { return gpu.corrected_ecc || gpu.uncorrected_ecc; };
  return input.has_kernel_lines || (input.telemetry && std::ranges::any_of(input.telemetry->gpus, has_counters));
}

/// Lets each run's own findings overrule its check, where `checks` has one check for each run.
Checks with_findings_of_runs(Checks checks, std::string_view check_id, const Case& the_case) {
  for (std::size_t at = 0; at < checks.size(); ++at) {
    const Run& run = the_case.evidence.runs[at];
    std::optional<Check> found = check_of_findings(check_id, findings_of(run.results));
    Check& own = checks[at];
    if (!found || (found->status == Status::warn && own.status != Status::pass && own.status != Status::not_applicable))
      continue;
    if (own.status == Status::fail) {
      // The rank that got the error is often a victim, and the logs tell of whom.
      found->detail = own.detail + "; the logs show " + found->detail;
      if (found->hosts.empty()) std::tie(found->hosts, found->ranks) = std::tie(own.hosts, own.ranks);
    } else {
      name_the_run(*found, the_case, run);
    }
    own = *found;
  }
  return checks;
}

}  // namespace

Checks check_hardware_errors(const Case& the_case) {
  Checks checks;
  for (const Run& run : the_case.evidence.runs) {
    checks.push_back(hardware_errors_of(run.results));
    name_the_run(checks.back(), the_case, run);
  }
  const Diagnosis& logs = the_case.evidence.logs;
  std::vector<Finding> findings = logs.findings;
  for (const Finding& finding : findings_in_tables(logs)) merge_finding(findings, finding);
  if (const std::optional<Check> found = check_of_findings("hardware_errors", findings)) {
    checks.push_back(*found);
  } else if (std::ranges::any_of(logs.inputs, shows_hardware_errors)) {
    checks.push_back({.status = Status::pass, .detail = "none in the given files"});
  }
  return checks;
}

Checks check_communication_and_logs(const Case& the_case) {
  Checks checks = with_findings_of_runs(check_communication(the_case), "communication", the_case);
  const Diagnosis& logs = the_case.evidence.logs;
  const auto ran_collectives = [](const InputSummary& input) { return input.nccl_tests && input.nccl_tests->rows > 0; };
  const bool all_finished = std::ranges::all_of(logs.inputs, &std::string::empty, &InputSummary::unfinished);
  if (const std::optional<Check> found = check_of_findings("communication", logs.findings)) {
    checks.push_back(*found);
  } else if (all_finished && (logs.transport.started || std::ranges::any_of(logs.inputs, ran_collectives))) {
    checks.push_back({.status = Status::pass, .detail = "no NCCL error in the given files"});
  }
  return checks;
}

Checks check_completion_and_logs(const Case& the_case) {
  Checks checks = with_findings_of_runs(check_completion(the_case), "completion", the_case);
  const Diagnosis& logs = the_case.evidence.logs;
  if (const std::optional<Check> found = check_of_findings("completion", logs.findings)) {
    checks.push_back(*found);
    return checks;
  }
  for (const InputSummary& input : logs.inputs) {
    if (input.unfinished.empty()) continue;
    checks.push_back({.required = true,
                      .detail = input.file + ": " + input.unfinished,
                      .advice = "A file that is cut short cannot show health. Give the whole of it, or rerun."});
  }
  return checks;
}

Checks check_integrity_and_logs(const Case& the_case) {
  Checks checks = check_integrity(the_case);
  for (Check& check : check_collective_results(the_case)) checks.push_back(std::move(check));
  for (const InputSummary& input : the_case.evidence.logs.inputs) {
    if (!input.nccl_tests) continue;
    const NcclTestsTable& table = *input.nccl_tests;
    if (table.wrong > 0) {
      checks.push_back(
          {.status = Status::fail,
           .value = static_cast<double>(table.wrong),
           .hosts = {table.hosts.begin(), table.hosts.end()},
           .detail = fmt::format("{}: nccl-tests found {} wrong values among these hosts", input.file, table.wrong),
           .advice = "Data is being corrupted. Halve the list of hosts, and then of GPUs, until one is left. "
                     "Check it for ECC errors and Xids, and check PCIe ACS and the IOMMU, which can "
                     "break peer-to-peer copies."});
    } else if (table.checked && input.unfinished.empty()) {
      checks.push_back({.status = Status::pass, .detail = input.file + ": nccl-tests found no wrong value"});
    }
  }
  return checks;
}

}  // namespace gpuaccept::acceptance
