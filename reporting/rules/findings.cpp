#include "reporting/rules/findings.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "reporting/analysis/gpu_activity.hpp"
#include "reporting/rules/rules.hpp"

namespace gpuaccept::acceptance {
namespace {

/// Adds the faults of one GPU to a list.
class GpuFaults {
 public:
  /// `rank` is -1 for a GPU of a table.
  GpuFaults(std::vector<Finding>& findings, const GpuSummary& gpu, int rank)
      : findings_(findings), gpu_(gpu), rank_(rank) {}

  void add(const std::string& id, std::optional<std::int64_t> count, Status status = Status::fail) {
    constexpr std::int64_t most_counted = 1'000'000'000'000;  // so that a fleet's sum cannot overflow
    if (count.value_or(0) <= 0) return;
    Finding finding = describe_finding(id);
    finding.fails = status == Status::fail;
    finding.count = std::min(*count, most_counted);
    finding.parts = {full_label(gpu_)};
    if (!gpu_.host.empty()) finding.hosts = {gpu_.host};
    if (rank_ >= 0) finding.ranks = {rank_};
    merge_finding(findings_, finding);
  }

  void add_counters() {
    add("ecc.corrected", gpu_.corrected_ecc);
    add("ecc.uncorrected", gpu_.uncorrected_ecc);
    add("pcie.replays", gpu_.pcie_replays, Status::warn);
    add("gpu.lost", gpu_.lost ? 1 : 0);
  }

 private:
  std::vector<Finding>& findings_;
  const GpuSummary& gpu_;
  int rank_;
};

void add_faults_of_rank(const Results& results, int rank, std::vector<Finding>& findings) {
  const RankTelemetry& telemetry = results.telemetry[rank];
  const GpuSummary gpu = analysis::summarize_run(results, rank);
  GpuFaults faults(findings, gpu, rank);
  faults.add_counters();
  for (const int xid : gpu.xids) {
    // The kernel log tells of the same event.
    const std::string id = fmt::format("xid.{}", xid);
    const auto logged = std::ranges::find(results.findings, id, &Finding::id);
    if (logged != results.findings.end() && std::ranges::binary_search(logged->ranks, rank)) continue;
    faults.add(id, std::ranges::count(telemetry.xids, xid, &XidEvent::xid));
  }
  faults.add("nvlink.error", analysis::rise(telemetry, &GpuCounters::nvlink_recoveries));
  faults.add("nvlink.replays", analysis::rise(telemetry, &GpuCounters::nvlink_replays), Status::warn);
  if (telemetry.before.nvlinks_active && telemetry.after.nvlinks_active) {
    faults.add("nvlink.error", *telemetry.before.nvlinks_active - *telemetry.after.nvlinks_active);
  }
}

bool has_rdma_adapters(const Results& results) {
  return std::ranges::any_of(
      results.telemetry, [](const RankTelemetry& rank) { return std::ranges::any_of(rank.ports, &NetworkPort::rdma); });
}

/// The finding whose advice is the one to follow first: an Xid, unless it only comments on another.
int urgency(const Finding& finding) {
  const bool is_xid = finding.id.starts_with("xid.") && finding.id != "xid.154" && finding.id != "xid.45";
  return (finding.fails ? 2 : 0) + (is_xid ? 1 : 0);
}

}  // namespace

std::string full_label(const GpuSummary& gpu) { return gpu.host.empty() ? gpu.label : gpu.host + " " + gpu.label; }

std::vector<Finding> findings_of(const Results& results) {
  const auto elsewhere = [&](const Rank& rank) { return rank.host != results.ranks.front().host; };
  const bool spans_hosts = std::ranges::any_of(results.ranks, elsewhere);
  std::vector<Finding> findings;
  for (Finding finding : results.findings) {
    if (finding.id == "nccl.socket_fallback" || finding.id == "nccl.gdr_disabled") {
      if (!spans_hosts || results.is_rehearsal()) continue;
      // NCCL does not see adapters that a container lacks or a variable hides, but sysfs does.
      finding.fails |= finding.id == "nccl.socket_fallback" && has_rdma_adapters(results);
    }
    // These rest on a warning alone, and in a run that finished, NCCL returned no error.
    if (results.complete && (finding.id == "nccl.error" || finding.id == "nccl.peer_closed")) finding.fails = false;
    merge_finding(findings, finding);
  }
  for (int rank = 0; rank < std::ssize(results.telemetry); ++rank) add_faults_of_rank(results, rank, findings);
  return findings;
}

std::vector<Finding> findings_of(const Evidence& evidence) {
  std::vector<Finding> findings = evidence.logs.findings;
  for (const Run& run : evidence.runs) {
    for (const Finding& finding : findings_of(run.results)) merge_finding(findings, finding);
  }
  return findings;
}

std::vector<Finding> findings_in_tables(const Diagnosis& logs) {
  std::vector<Finding> findings;
  for (const InputSummary& input : logs.inputs) {
    if (!input.telemetry) continue;
    for (GpuSummary gpu : input.telemetry->gpus) {
      if (gpu.host.empty()) gpu.label += " in " + input.file;
      GpuFaults faults(findings, gpu, -1);
      faults.add_counters();
      for (const int xid : gpu.xids) faults.add(fmt::format("xid.{}", xid), 1);
    }
  }
  return findings;
}

std::optional<Check> check_of_findings(std::string_view check_id, const std::vector<Finding>& findings) {
  constexpr int most_listed = 8;
  const Finding* first = nullptr;
  for (const Finding& finding : findings) {
    if (finding.check == check_id && (first == nullptr || urgency(finding) > urgency(*first))) first = &finding;
  }
  if (first == nullptr) return std::nullopt;

  Check check{.status = first->fails ? Status::fail : Status::warn, .value = 0, .advice = first->advice};
  int listed = 0;
  for (const Finding& finding : findings) {
    if (finding.check != check_id || finding.fails != first->fails) continue;
    *check.value += static_cast<double>(finding.count);
    check.hosts.insert(check.hosts.end(), finding.hosts.begin(), finding.hosts.end());
    check.ranks.insert(check.ranks.end(), finding.ranks.begin(), finding.ranks.end());
    if (++listed > most_listed) continue;
    check.detail.append(listed > 1 ? ", " : "").append(finding.id);
    if (finding.parts.empty()) continue;
    check.detail += fmt::format(" on {}{}", finding.parts.front(), finding.parts.size() > 1 ? " and others" : "");
  }
  if (listed > most_listed) check.detail += fmt::format(" and {} more", listed - most_listed);
  blame(check, {}, {});  // sorts the culprits, and drops repeats
  return check;
}

}  // namespace gpuaccept::acceptance
