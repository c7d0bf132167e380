#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reporting/store/telemetry_groups.hpp"

namespace gpuaccept::store {
namespace {

using Telemetry = std::vector<RankTelemetry>;

void write_samples(h5::Writer& group, const Telemetry& ranks) {
  std::size_t longest = 0;
  for (const RankTelemetry& rank : ranks) longest = std::max(longest, rank.samples.size());
  group.axis("sample", longest);
  const GpuSample padding{.start_seconds = NAN, .end_seconds = NAN, .readings = 0};
  const auto write = [&]<typename Value>(const char* name, Value GpuSample::*member, const char* units) {
    std::vector<Value> values;
    values.reserve(ranks.size() * longest);
    for (const RankTelemetry& rank : ranks) {
      for (const GpuSample& sample : rank.samples) values.push_back(sample.*member);
      values.insert(values.end(), longest - rank.samples.size(), padding.*member);
    }
    group.dataset(name, values, {"rank", "sample"}, units);
  };
  write("start_seconds", &GpuSample::start_seconds, "s");
  write("end_seconds", &GpuSample::end_seconds, "s");
  write("readings", &GpuSample::readings, "1");
  write("slowdown_reasons", &GpuSample::slowdown_reasons, "1");
  for (const SampleField& field : sample_fields) write(field.name, field.member, field.units);
}

void write_counters(h5::Writer group, const Telemetry& ranks) {
  group.axis("rank", ranks.size());
  group.axis("moment", 2);
  for (const auto& [name, member] : counter_fields) {
    std::vector<double> values;
    for (const RankTelemetry& rank : ranks) {
      for (const auto& count : {rank.before.*member, rank.after.*member}) {
        values.push_back(count ? static_cast<double>(*count) : NAN);
      }
    }
    group.dataset(name, values, {"rank", "moment"});
  }
}

/// Every rank's list, one after another, with the column `rank` to tell whose each record is.
template <typename Record>
std::vector<Record> write_owners(h5::Writer& group, const std::string& axis, const Telemetry& ranks,
                                 std::vector<Record> RankTelemetry::*list) {
  std::vector<Record> records;
  std::vector<int> owners;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    records.insert(records.end(), (ranks[rank].*list).begin(), (ranks[rank].*list).end());
    owners.resize(records.size(), static_cast<int>(rank));
  }
  group.axis(axis, records.size());
  group.dataset("rank", owners, {axis});
  return records;
}

void write_xids(h5::Writer group, const Telemetry& ranks) {
  const std::vector<XidEvent> xids = write_owners(group, "event", ranks, &RankTelemetry::xids);
  group.column("time_seconds", xids, &XidEvent::time_seconds, "event", "s");
  group.column("xid", xids, &XidEvent::xid, "event");
}

void write_ports(h5::Writer group, const Telemetry& ranks) {
  const std::vector<NetworkPort> ports = write_owners(group, "port", ranks, &RankTelemetry::ports);
  group.column("name", ports, &NetworkPort::name, "port");
  group.column(
      "rdma", ports, [](const NetworkPort& port) { return int{port.rdma}; }, "port");
  group.column(
      "active", ports, [](const NetworkPort& port) { return int{port.active}; }, "port");
  group.column("rate_gbps", ports, &NetworkPort::rate_gbps, "port", "Gbit/s");
}

void write_nccl(h5::Writer group, const Telemetry& ranks) {
  group.axis("rank", ranks.size());
  group.column(
      "network", ranks, [](const RankTelemetry& rank) { return rank.transport.network; }, "rank");
  for (const auto& flag : transport_flags) {
    group.column(
        flag.first, ranks, [&](const RankTelemetry& rank) { return int{rank.transport.*flag.second}; }, "rank");
  }
  group.column("variables", ranks, &RankTelemetry::nccl_variables, "rank");
  group.column("log", ranks, &RankTelemetry::nccl_log, "rank");
}

void write_findings(h5::Writer group, const std::vector<Finding>& findings) {
  const auto column = [&](const char* name, auto field) { group.column(name, findings, field, "finding"); };
  const auto list = [&](const char* name, auto member) {
    column(name, [member](const Finding& finding) { return fmt::format("{}", fmt::join(finding.*member, ",")); });
  };
  group.axis("finding", findings.size());
  column("id", &Finding::id);
  column("check", &Finding::check);
  column("fails", [](const Finding& finding) { return int{finding.fails}; });
  column("count", &Finding::count);
  list("hosts", &Finding::hosts);
  list("ranks", &Finding::ranks);
  list("reporters", &Finding::reporters);
  list("parts", &Finding::parts);
  column("file", &Finding::file);
  column("line", &Finding::line);
  column("cause", &Finding::cause);
  column("advice", &Finding::advice);
}

}  // namespace

void write_telemetry_groups(const h5::Writer& root, const Results& results) {
  if (!results.findings.empty()) write_findings(root.group("findings"), results.findings);
  const Telemetry& ranks = results.telemetry;
  if (ranks.empty()) return;
  h5::Writer group = root.group("telemetry");
  group.axis("rank", ranks.size());
  group.column("problem", ranks, &RankTelemetry::problem, "rank");
  for (const auto& flag : telemetry_flags) {
    group.column(
        flag.first, ranks, [&](const RankTelemetry& rank) { return int{rank.*flag.second}; }, "rank");
  }
  write_samples(group, ranks);
  write_counters(group.group("counters"), ranks);
  write_xids(group.group("xids"), ranks);
  write_ports(group.group("ports"), ranks);
  write_nccl(group.group("nccl"), ranks);
}

}  // namespace gpuaccept::store
