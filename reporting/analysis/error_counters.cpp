#include "reporting/analysis/error_counters.hpp"

#include <algorithm>

namespace gpuaccept::analysis {
namespace {

struct CounterLister {
  const RankTelemetry& gpu;
  std::vector<GpuErrorCounter>& counters;

  void operator()(const char* name, GpuCounters::Count GpuCounters::*counter, const Storage& /*storage*/) const {
    const GpuCounters::Count before = gpu.before.*counter;
    if (before && counter != &GpuCounters::nvlinks_active) counters.push_back({name, *before, gpu.after.*counter});
  }
};

}  // namespace

std::vector<GpuErrorCounter> error_counters_of(const RankTelemetry& gpu) {
  std::vector<GpuErrorCounter> counters;
  visit_fields<GpuCounters>(CounterLister{gpu, counters});
  return counters;
}

std::map<int, std::vector<HostCounter>> host_counters_of(const Results& results) {
  std::map<std::string_view, int> ranks;  // by host
  std::map<int, std::vector<HostCounter>> by_rank;
  for (int rank = 0; rank < std::ssize(results.telemetry); ++rank) {
    if (!results.telemetry[rank].counted_pcie_devices) continue;
    ranks.try_emplace(results.ranks[rank].host, rank);
    by_rank[rank] = results.telemetry[rank].host_counters;
  }
  const std::map<std::string_view, int> watched = ranks;
  for (int rank = 0; rank < std::ssize(results.ranks); ++rank) ranks.try_emplace(results.ranks[rank].host, rank);
  if (results.fabric.empty()) return by_rank;
  for (const FabricTest* test : {&results.fabric.front(), &results.fabric.back()}) {
    for (const PortCounter& seen : test->counters) {
      if (seen.name == sent_bytes_counter || watched.contains(seen.host) || !ranks.contains(seen.host)) continue;
      std::vector<HostCounter>& own = by_rank[ranks.at(seen.host)];
      auto known = std::ranges::find_if(
          own, [&](const HostCounter& each) { return each.name == seen.name && each.part == seen.port; });
      if (known == own.end()) known = own.insert(known, {CountedPart::port, seen.port, seen.name, seen.before});
      known->after = seen.after < 0 ? seen.before : seen.after;
    }
  }
  return by_rank;
}

}  // namespace gpuaccept::analysis
