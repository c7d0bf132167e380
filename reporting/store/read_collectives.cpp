#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include "reporting/store/collectives_group.hpp"

namespace gpuaccept::store {
namespace {

/// All pairs of 1,024 hosts on 8 rails, and their retests. A record takes more memory than its cells on disk.
constexpr std::size_t most_fabric_records = 5'000'000;
/// More than any buffer holds, and few enough that no sum of them overflows.
constexpr std::int64_t most_wrong_values = std::int64_t{1} << 40;

std::size_t fabric_record_count(const h5::Reader& group, const std::string& name) {
  const std::size_t count = group.shape(name, 1)[0];
  if (count > most_fabric_records)
    group.refuse(name, fmt::format("has {} entries; the limit is {}", count, most_fabric_records));
  return count;
}

template <typename Value>
std::vector<Value> read_within(const h5::Reader& group, const std::string& name, const h5::Shape& shape, Value least,
                               Value most = std::numeric_limits<Value>::max()) {
  std::vector<Value> values = group.dataset<Value>(name, shape);
  for (const Value value : values) {
    if (!(value >= least && value <= most)) group.refuse(name, fmt::format("holds the impossible {}", value));
  }
  return values;
}

template <typename Enumeration, std::size_t count>
Enumeration read_named(const h5::Reader& group, const std::string& name,
                       const std::array<std::string_view, count>& names) {
  const std::string text = group.text_attribute(name);
  const auto found = std::ranges::find(names, text);
  if (found == names.end()) group.refuse(name, fmt::format("is the unknown '{:.40}'", text));
  return static_cast<Enumeration>(found - names.begin());
}

/// A group's members, as they were written.
std::vector<std::string> members_by_position(const h5::Reader& group) {
  std::multimap<int, std::string> by_position;
  for (const std::string& name : group.members())
    by_position.emplace(group.group(name).attribute<int>("position"), name);
  std::vector<std::string> names;
  names.reserve(by_position.size());
  for (const auto& [position, name] : by_position) names.push_back(name);
  return names;
}

Sweep read_sweep(const h5::Reader& group, std::size_t ranks) {
  const int last_rank = static_cast<int>(ranks) - 1;
  Sweep sweep{.collective = read_named<Collective>(group, "collective", collective_names),
              .scope = read_named<SweepScope>(group, "scope", sweep_scope_names),
              .group = read_within(group, "group", {ranks}, -1, last_rank),
              .iterations = read_within(group, "iterations", {fabric_record_count(group, "iterations")}, 1)};
  const h5::Shape shape{sweep.sizes(), ranks};
  const auto bytes = read_within<std::int64_t>(group, "bytes", shape, 0);
  const auto wrong_values = read_within<std::int64_t>(group, "wrong_values", shape, 0, most_wrong_values);
  const auto senders = read_within(group, "wrong_sender", shape, -1, last_rank);
  const auto seconds = group.dataset<float>("seconds", shape);
  sweep.cells.resize(bytes.size());
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (seconds[i] < 0 || std::isinf(seconds[i])) group.refuse("seconds", "holds a negative or infinite time");
    sweep.cells[i] = {bytes[i], wrong_values[i], seconds[i], senders[i]};
  }
  return sweep;
}

std::vector<PairTest> read_pairs(const h5::Reader& group, const std::vector<Rank>& ranks) {
  const std::size_t count = fabric_record_count(group, "round");
  const std::size_t iterations = group.shape("seconds", 3)[2];
  if (count > 0 && iterations == 0) group.refuse("seconds", "has no iteration");
  const auto retest = read_within(group, "retest", {count}, 0, 1);
  const auto ends = read_within(group, "ranks", {count, 2}, 0, static_cast<int>(ranks.size()) - 1);
  const auto wrong_values = read_within<std::int64_t>(group, "wrong_values", {count, 2}, 0, most_wrong_values);
  const auto seconds = read_within(group, "seconds", {count, 2, iterations}, 0.0F);
  std::vector<PairTest> pairs(count);
  group.column("round", pairs, &PairTest::round);
  for (std::size_t i = 0; i < count; ++i) {
    const Rank& one = ranks[ends[2 * i]];
    const Rank& other = ranks[ends[2 * i + 1]];
    if (one.host == other.host || one.local_rank != other.local_rank) {
      group.refuse("ranks", "holds a pair that is not of two hosts on one rail");
    }
    const auto own_seconds = std::span(seconds).subspan(2 * i * iterations, 2 * iterations);
    pairs[i].retest = retest[i] == 1;
    pairs[i].ranks = {ends[2 * i], ends[2 * i + 1]};
    pairs[i].wrong_values = {wrong_values[2 * i], wrong_values[2 * i + 1]};
    pairs[i].seconds.assign(own_seconds.begin(), own_seconds.end());
  }
  return pairs;
}

std::vector<Adapter> read_adapters(const h5::Reader& group, std::size_t ranks) {
  std::vector<Adapter> adapters(ranks);
  group.column("port", adapters, &Adapter::port);
  const auto rates = read_within(group, "rate_gbps", {ranks}, 0.0F);
  for (std::size_t rank = 0; rank < ranks; ++rank) adapters[rank].rate_gbps = rates[rank];
  return adapters;
}

std::vector<PortCounter> read_port_counters(const h5::Reader& group) {
  const auto before = read_within<std::int64_t>(group, "before", {fabric_record_count(group, "before")}, 0);
  std::vector<PortCounter> counters(before.size());
  for (std::size_t i = 0; i < before.size(); ++i) counters[i].before = before[i];
  group.column("host", counters, &PortCounter::host);
  group.column("port", counters, &PortCounter::port);
  group.column("name", counters, &PortCounter::name);
  group.column("after", counters, &PortCounter::after);
  return counters;
}

FabricTest read_fabric_test(const h5::Reader& group, const std::string& name, const std::vector<Rank>& ranks) {
  FabricTest test{.name = name,
                  .backend = group.text_attribute("backend"),
                  .pair_bytes = group.group("pairs").attribute<std::int64_t>("bytes"),
                  .pairs = read_pairs(group.group("pairs"), ranks),
                  .adapters = read_adapters(group.group("adapters"), ranks.size()),
                  .counters = read_port_counters(group.group("port_counters")),
                  .complete = group.flag_attribute("complete")};
  const h5::Reader sweeps = group.group("sweeps");
  for (const std::string& sweep : members_by_position(sweeps))
    test.sweeps.push_back(read_sweep(sweeps.group(sweep), ranks.size()));
  return test;
}

}  // namespace

void read_collectives(const h5::Reader& root, Results& results) {
  if (!root.has("collectives")) return;
  const h5::Reader group = root.group("collectives");
  for (const std::string& name : members_by_position(group)) {
    results.fabric.push_back(read_fabric_test(group.group(name), name, results.ranks));
  }
}

}  // namespace gpuaccept::store
