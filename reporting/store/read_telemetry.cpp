#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <sstream>

#include "reporting/store/telemetry_groups.hpp"

namespace gpuaccept::store {
namespace {

std::size_t count_listed(const h5::Reader& group, const std::string& name) {
  constexpr std::size_t most_listed = 2'000'000;
  const std::size_t count = group.shape(name, 1)[0];
  if (count > most_listed) group.refuse(name, "has too many entries");
  return count;
}

/// Sets one flag in each record, which `flag_of` picks out.
template <typename Record, typename FlagOf>
void read_flags(const h5::Reader& group, const std::string& name, std::vector<Record>& records, FlagOf flag_of) {
  const auto values = group.dataset<double>(name, {records.size()});
  for (std::size_t i = 0; i < records.size(); ++i) {
    if (values[i] != 0 && values[i] != 1) group.refuse(name, "holds something other than 0 and 1");
    std::invoke(flag_of, records[i]) = values[i] == 1;
  }
}

void read_samples(const h5::Reader& group, std::vector<RankTelemetry>& ranks) {
  const h5::Shape shape{ranks.size(), group.shape("readings", 2)[1]};
  const auto readings = group.dataset<std::int32_t>("readings", shape);
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const auto row = std::span(readings).subspan(rank * shape[1], shape[1]);
    const auto padding = std::ranges::find_if(row, [](int count) { return count <= 0; });
    if (std::any_of(padding, row.end(), [](int count) { return count != 0; })) {
      group.refuse("readings", "must be above 0 for each sample, and 0 after a rank's last");
    }
    ranks[rank].samples.resize(padding - row.begin());
  }
  const auto read = [&]<typename Value>(const char* name, Value GpuSample::*member, auto is_possible) {
    const auto values = group.dataset<Value>(name, shape);
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      std::size_t at = rank * shape[1];
      for (GpuSample& sample : ranks[rank].samples) {
        sample.*member = values[at++];
        if (!is_possible(sample.*member)) group.refuse(name, "holds an impossible value");
      }
    }
  };
  read("start_seconds", &GpuSample::start_seconds, [](double seconds) { return std::isfinite(seconds); });
  read("end_seconds", &GpuSample::end_seconds, [](double seconds) { return std::isfinite(seconds); });
  read("readings", &GpuSample::readings, [](int count) { return count > 0; });
  read("slowdown_reasons", &GpuSample::slowdown_reasons, [](int mask) { return mask >= -1; });
  for (const SampleField& field : sample_fields) {
    const float most = field.member == &GpuSample::utilization ? 1 : std::numeric_limits<float>::max();
    read(field.name, field.member, [most](float value) { return std::isnan(value) || (value >= 0 && value <= most); });
  }
}

void read_counters(const h5::Reader& group, std::vector<RankTelemetry>& ranks) {
  for (const auto& field : counter_fields) {
    const auto values = group.dataset<double>(field.first, {ranks.size(), 2});
    for (std::size_t at = 0; at < values.size(); ++at) {
      if (std::isnan(values[at])) continue;
      if (values[at] < 0 || values[at] > 4e18) group.refuse(field.first, "holds an impossible count");
      GpuCounters& counters = at % 2 == 0 ? ranks[at / 2].before : ranks[at / 2].after;
      counters.*field.second = static_cast<std::int64_t>(values[at]);
    }
  }
}

/// Hands each record to the rank that the column `rank` names.
template <typename Record>
void deal_out(const h5::Reader& group, const std::vector<Record>& records, std::vector<RankTelemetry>& ranks,
              std::vector<Record> RankTelemetry::*list) {
  const auto owners = group.dataset<int>("rank", {records.size()});
  for (std::size_t i = 0; i < records.size(); ++i) {
    if (owners[i] < 0 || owners[i] >= std::ssize(ranks)) group.refuse("rank", "names a rank that the job lacks");
    (ranks[owners[i]].*list).push_back(records[i]);
  }
}

void read_xids(const h5::Reader& group, std::vector<RankTelemetry>& ranks) {
  std::vector<XidEvent> xids(count_listed(group, "rank"));
  group.column("time_seconds", xids, &XidEvent::time_seconds);
  group.column("xid", xids, &XidEvent::xid);
  deal_out(group, xids, ranks, &RankTelemetry::xids);
}

void read_ports(const h5::Reader& group, std::vector<RankTelemetry>& ranks) {
  std::vector<NetworkPort> ports(count_listed(group, "rank"));
  group.column("name", ports, &NetworkPort::name);
  read_flags(group, "rdma", ports, &NetworkPort::rdma);
  read_flags(group, "active", ports, &NetworkPort::active);
  group.column("rate_gbps", ports, &NetworkPort::rate_gbps);
  deal_out(group, ports, ranks, &RankTelemetry::ports);
}

void read_nccl(const h5::Reader& group, std::vector<RankTelemetry>& ranks) {
  const auto networks = group.dataset<std::string>("network", {ranks.size()});
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) ranks[rank].transport.network = networks[rank];
  for (const auto& flag : transport_flags) {
    read_flags(group, flag.first, ranks, [&](RankTelemetry& rank) -> bool& { return rank.transport.*flag.second; });
  }
  group.column("variables", ranks, &RankTelemetry::nccl_variables);
  group.column("log", ranks, &RankTelemetry::nccl_log);
}

std::vector<std::string> sorted_items(const std::string& joined) {
  std::set<std::string> items;
  std::istringstream text(joined);
  for (std::string item; std::getline(text, item, ',');) items.insert(item);
  return {items.begin(), items.end()};
}

std::vector<Finding> read_findings(const h5::Reader& group, std::size_t job_ranks) {
  const std::set<std::string> known_checks{"communication", "completion", "hardware_errors", "transport"};
  std::vector<Finding> findings(count_listed(group, "id"));
  group.column("id", findings, &Finding::id);
  group.column("check", findings, &Finding::check);
  read_flags(group, "fails", findings, &Finding::fails);
  group.column("count", findings, &Finding::count);
  group.column("file", findings, &Finding::file);
  group.column("line", findings, &Finding::line);
  group.column("cause", findings, &Finding::cause);
  group.column("advice", findings, &Finding::advice);
  const auto texts = [&](const char* name) { return group.dataset<std::string>(name, {findings.size()}); };
  const auto hosts = texts("hosts");
  const auto ranks = texts("ranks");
  const auto reporters = texts("reporters");
  const auto parts = texts("parts");
  for (std::size_t i = 0; i < findings.size(); ++i) {
    Finding& finding = findings[i];
    // No rule would count it, and it may well be a fault.
    if (!known_checks.contains(finding.check)) group.refuse("check", "names an unknown check");
    if (finding.count < 1 || finding.count > 1'000'000'000'000) group.refuse("count", "holds an impossible count");
    finding.hosts = sorted_items(hosts[i]);
    finding.reporters = sorted_items(reporters[i]);
    finding.parts = sorted_items(parts[i]);
    for (const std::string& item : sorted_items(ranks[i])) {
      std::size_t rank = job_ranks;
      std::from_chars(item.data(), item.data() + item.size(), rank);
      if (rank >= job_ranks) group.refuse("ranks", "names a rank that the job lacks");
      finding.ranks.push_back(static_cast<int>(rank));
    }
    std::ranges::sort(finding.ranks);
  }
  return findings;
}

}  // namespace

void read_telemetry_groups(const h5::Reader& root, Results& results) {
  if (root.has("findings")) results.findings = read_findings(root.group("findings"), results.ranks.size());
  if (!root.has("telemetry")) return;
  const h5::Reader group = root.group("telemetry");
  std::vector<RankTelemetry>& ranks = results.telemetry;
  ranks.resize(results.ranks.size());
  group.column("problem", ranks, &RankTelemetry::problem);
  for (const auto& [name, flag] : telemetry_flags) read_flags(group, name, ranks, flag);
  read_samples(group, ranks);
  read_counters(group.group("counters"), ranks);
  read_xids(group.group("xids"), ranks);
  read_ports(group.group("ports"), ranks);
  read_nccl(group.group("nccl"), ranks);
}

}  // namespace gpuaccept::store
