#include "bench/telemetry/rank_monitor.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "bench/telemetry/host_files.hpp"
#include "bench/telemetry/host_paths.hpp"
#include "reporting/diagnosis/diagnosis.hpp"

namespace gpuaccept::telemetry {
namespace {

/// A dead rank's bytes are empty or cut short.
RankEvidence evidence_in(std::string_view bytes) {
  try {
    return from_wire<RankEvidence>(bytes);
  } catch (const WireError&) {
    return {{.problem = "the rank sent no telemetry"}};
  }
}

/// NCCL cuts a host's name at its first dot.
void restore_host_names(std::vector<std::string>& hosts, const std::map<std::string, std::string>& full_names) {
  for (std::string& host : hosts) {
    if (const auto full = full_names.find(host); full != full_names.end()) host = full->second;
  }
  std::ranges::sort(hosts);
}

void merge_nccl_findings(Results& results) {
  Diagnoser diagnoser;
  diagnoser.begin(std::string(own_nccl_log));
  std::map<std::string, std::string> full_names;
  for (std::size_t rank = 0; rank < results.ranks.size(); ++rank) {
    diagnoser.feed(results.telemetry[rank].nccl_log);
    const std::string& host = results.ranks[rank].host;
    full_names[host.substr(0, host.find('.'))] = host;
  }
  for (Finding& finding : diagnoser.diagnosis().findings) {
    // A log that stops during the start may be that of a clean stop. Only the run's own deadline can tell a hang.
    if (finding.id == "nccl.init_hang") continue;
    restore_host_names(finding.hosts, full_names);
    restore_host_names(finding.reporters, full_names);
    finding.line_number = 0;
    // Joined to a kernel's finding on other hosts, it would count as proven on its own hosts too.
    const auto proven = std::ranges::find(results.findings, finding.id, &Finding::id);
    const bool names_further_hosts = proven != results.findings.end() && proven->file != own_nccl_log &&
                                     !std::ranges::includes(proven->hosts, finding.hosts);
    if (names_further_hosts) {
      finding.id = "nccl.error";
      finding.check = counts_under::communication;
    }
    merge_finding(results.findings, finding);
  }
}

}  // namespace

RankMonitor::RankMonitor(const GpuAddress& gpu, std::chrono::steady_clock::time_point origin,
                         const MonitorOptions& options)
    : ports_(network_ports(HostFiles(options.root))),
      nccl_(options.root, options.console),
      kernel_(options.root / "dev/kmsg", gpu.pci_address),
      sampler_(gpu, origin, options.sampling) {
  if (options.watches_host) host_.emplace(HostFiles(options.root));
}

RankEvidence RankMonitor::with_logs(RankTelemetry sampled) {
  RankEvidence evidence{std::move(sampled), kernel_.findings()};
  evidence.telemetry.kernel_log_read = kernel_.readable();
  evidence.telemetry.ports = ports_;
  nccl_.report(evidence.telemetry);
  if (host_) host_->report(evidence.telemetry);
  return evidence;
}

void merge_into(Results& results, const std::vector<std::string>& bytes_by_rank) {
  results.telemetry.clear();
  results.findings.clear();
  std::set<std::string> hosts_with_ports;
  std::set<std::pair<std::string, std::string>> host_faults;
  for (std::size_t rank = 0; rank < results.ranks.size(); ++rank) {
    RankEvidence evidence = evidence_in(rank < bytes_by_rank.size() ? bytes_by_rank[rank] : std::string_view());
    const std::string& host = results.ranks[rank].host;
    if (!evidence.telemetry.serial.empty()) results.ranks[rank].serial = std::exchange(evidence.telemetry.serial, "");
    std::vector<NetworkPort>& ports = evidence.telemetry.ports;
    if (!ports.empty() && !hosts_with_ports.insert(host).second) ports.clear();
    for (Finding& finding : evidence.kernel_findings) {
      // Each rank reports its own GPU's faults, and all the ranks of a host report the same others.
      const bool own_gpu = finding.id.starts_with("xid.") || finding.id == "gpu.lost";
      if (!own_gpu && !host_faults.emplace(host, finding.id).second) continue;
      if (own_gpu) finding.ranks = {static_cast<int>(rank)};
      finding.hosts = {host};
      finding.line_number = 0;
      for (LoggedPart& part : finding.parts) part.host = host;
      if (finding.id == corrected_pcie_error) {
        results.findings.insert(std::ranges::upper_bound(results.findings, finding.id, {}, &Finding::id), finding);
      } else {
        merge_finding(results.findings, finding);
      }
    }
    results.telemetry.push_back(std::move(evidence.telemetry));
  }
  merge_nccl_findings(results);
}

}  // namespace gpuaccept::telemetry
