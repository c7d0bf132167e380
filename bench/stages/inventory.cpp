#include "bench/preflight/inventory.hpp"

#include <map>

#include "bench/session/session.hpp"
#include "bench/stages/stages.hpp"

namespace gpuaccept::stages {
namespace {

/// The telemetry would bring them too, but a node that fails its inventory is set aside before that starts.
void add_serials(std::vector<Rank>& ranks, const Inventory& inventory) {
  std::map<std::string_view, std::string_view> by_uuid;
  for (const HostInventory& host : inventory.hosts) {
    for (const GpuInventory& gpu : host.gpus) by_uuid[gpu.uuid] = gpu.serial;
  }
  for (Rank& rank : ranks) {
    if (!rank.gpu_uuid.empty()) rank.serial = by_uuid[rank.gpu_uuid];
  }
}

}  // namespace

Stage inventory(const std::filesystem::path& root, OptionalCount expected_gpus) {
  const auto run = [=](Session& session) {
    Inventory found = preflight::take_inventory(session.job(), HostFiles(root), session.assignment().ranks);
    session.results().with([&](Results& results) {
      // The count is that of all the nodes, so only the first attempt that took an inventory is held to it.
      const auto counted_them = [](const Results& attempt) { return !attempt.inventory.hosts.empty(); };
      if (std::ranges::none_of(results.earlier_attempts, counted_them)) found.expected_gpus = expected_gpus;
      results.inventory = std::move(found);
      add_serials(results.ranks, results.inventory);
    });
  };
  return {.name = "inventory", .allowance_seconds = 5, .needs_devices = false, .run = run};
}

}  // namespace gpuaccept::stages
