#include "bench/telemetry/rank_evidence.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <type_traits>
#include <utility>

#include "reporting/diagnosis/diagnosis.hpp"

namespace gpuaccept::telemetry {
namespace {

struct Packer {
  std::string bytes;

  void raw(const void* data, std::size_t size) { bytes.append(static_cast<const char*>(data), size); }
  template <typename List>
  void length(const List& list) {
    const std::size_t size = list.size();
    raw(&size, sizeof size);
  }
};

struct Unpacker {
  std::string_view bytes;
  bool cut_short = false;

  void raw(void* data, std::size_t size) {
    cut_short |= size > bytes.size();
    if (cut_short || size == 0) return;
    std::memcpy(data, bytes.data(), size);
    bytes.remove_prefix(size);
  }
  template <typename List>
  void length(List& list) {
    std::size_t size = 0;
    raw(&size, sizeof size);
    cut_short |= size > bytes.size();
    list.resize(cut_short ? 0 : size);
  }
};

template <typename Archive, typename... Values>
void transfer_each(Archive& archive, Values&... values);

/// One description of each record serves both directions, so they cannot disagree.
template <typename Archive, typename Value>
void transfer(Archive& archive, Value& value) {
  using Plain = std::remove_const_t<Value>;
  if constexpr (std::is_trivially_copyable_v<Plain>) {
    archive.raw(&value, sizeof value);
  } else if constexpr (std::is_same_v<Plain, RankEvidence>) {
    transfer_each(archive, value.telemetry, value.kernel_findings);
  } else if constexpr (std::is_same_v<Plain, RankTelemetry>) {
    transfer_each(archive, value.problem, value.samples, value.before, value.after, value.xids, value.transport.network,
                  value.nccl_variables, value.nccl_log, value.ports, value.serial);
    for (const auto& [name, flag] : telemetry_flags) transfer(archive, value.*flag);
    for (const auto& [name, flag] : transport_flags) transfer(archive, value.transport.*flag);
  } else if constexpr (std::is_same_v<Plain, NetworkPort>) {
    transfer_each(archive, value.name, value.rdma, value.active, value.rate_gbps);
  } else if constexpr (std::is_same_v<Plain, Finding>) {
    transfer_each(archive, value.id, value.check, value.fails, value.count, value.hosts, value.ranks, value.reporters,
                  value.parts, value.file, value.line_number, value.line, value.cause, value.advice);
  } else {
    archive.length(value);
    for (auto& element : value) transfer(archive, element);
  }
}

template <typename Archive, typename... Values>
void transfer_each(Archive& archive, Values&... values) {
  (transfer(archive, values), ...);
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
  diagnoser.begin("NCCL log");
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
    merge_finding(results.findings, finding);
  }
}

}  // namespace

std::string to_bytes(const RankEvidence& evidence) {
  Packer packer;
  transfer(packer, evidence);
  return std::move(packer.bytes);
}

RankEvidence from_bytes(std::string_view bytes) {
  Unpacker unpacker{bytes};
  RankEvidence evidence;
  transfer(unpacker, evidence);
  if (unpacker.cut_short || !unpacker.bytes.empty()) return {{.problem = "the rank sent no telemetry"}};
  return evidence;
}

void merge_into(Results& results, const std::vector<std::string>& bytes_by_rank) {
  results.telemetry.clear();
  results.findings.clear();
  std::set<std::string> hosts_with_ports;
  std::set<std::pair<std::string, std::string>> host_faults;
  for (std::size_t rank = 0; rank < results.ranks.size(); ++rank) {
    RankEvidence evidence = from_bytes(rank < bytes_by_rank.size() ? bytes_by_rank[rank] : std::string_view());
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
      for (std::string& part : finding.parts) part.insert(0, host + " ");
      merge_finding(results.findings, finding);
    }
    results.telemetry.push_back(std::move(evidence.telemetry));
  }
  merge_nccl_findings(results);
}

}  // namespace gpuaccept::telemetry
