#include "bench/preflight/inventory.hpp"

#include "bench/session/session.hpp"
#include "bench/stages/stages.hpp"

namespace gpuaccept::stages {

Stage inventory(const std::filesystem::path& root, OptionalCount expected_gpus) {
  const auto run = [=](Session& session) {
    Inventory found = preflight::take_inventory(session.job(), HostFiles(root), session.assignment().ranks);
    session.results().with([&](Results& results) {
      // The count is that of all the nodes, so only the first attempt that took an inventory is held to it.
      const auto counted_them = [](const Results& attempt) { return !attempt.inventory.hosts.empty(); };
      if (std::ranges::none_of(results.earlier_attempts, counted_them)) found.expected_gpus = expected_gpus;
      results.inventory = std::move(found);
    });
  };
  return {.name = "inventory", .allowance_seconds = 5, .needs_devices = false, .run = run};
}

}  // namespace gpuaccept::stages
