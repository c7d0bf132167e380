#include "reporting/evidence/findings.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "reporting/analysis/gpu_activity.hpp"
#include "reporting/text/lists.hpp"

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
    finding.parts = {{gpu_.host, gpu_.label}};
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

Part part_of(const Finding& finding) {
  return {Part::Kind::gpu, {finding.hosts.begin(), finding.hosts.end()}, {finding.ranks.begin(), finding.ranks.end()}};
}

}  // namespace

std::string full_label(const GpuSummary& gpu) { return gpu.host.empty() ? gpu.label : gpu.host + " " + gpu.label; }

std::vector<Finding> findings_of(const Results& results) {
  std::vector<Finding> findings;
  for (Finding finding : results.findings) {
    if (finding.id == "nccl.socket_fallback" || finding.id == "nccl.gdr_disabled") {
      if (!spans_hosts(results) || results.is_rehearsal()) continue;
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
  const Finding* first = nullptr;
  for (const Finding& finding : findings) {
    if (finding.check == check_id && (first == nullptr || urgency(finding) > urgency(*first))) first = &finding;
  }
  if (first == nullptr) return std::nullopt;

  Check check{.status = first->fails ? Status::fail : Status::warn, .value = 0, .advice = first->advice};
  std::vector<std::string> sightings;
  for (const Finding& finding : findings) {
    if (finding.check != check_id || finding.fails != first->fails) continue;
    *check.value += static_cast<double>(finding.count);
    check.parts.push_back(part_of(finding));
    sightings.push_back(finding.id);
    if (finding.parts.empty()) continue;
    sightings.back() +=
        fmt::format(" on {}{}", finding.parts.front().label(), finding.parts.size() > 1 ? " and others" : "");
  }
  check.detail = short_list(sightings, 8);
  return check;
}

void count_leftover_findings(Verdict& verdict) {
  for (const Finding& finding : verdict.findings) {
    const Status status = finding.fails ? Status::fail : Status::warn;
    const auto counts_it = [&](const Check& check) {
      return check.id == finding.check && (check.status == status || check.status == Status::fail);
    };
    if (std::ranges::any_of(verdict.checks, counts_it)) continue;
    Check check{.id = finding.check, .status = status, .detail = "found in the logs:", .advice = "See each finding."};
    for (const Finding& like : verdict.findings) {
      if (like.check != finding.check || like.fails != finding.fails) continue;
      check.detail.append(" ").append(like.id);
      check.parts.push_back(part_of(like));
    }
    std::erase(verdict.not_checked, check.id);
    verdict.checks.push_back(std::move(check));
  }
}

}  // namespace gpuaccept::acceptance
