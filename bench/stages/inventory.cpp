#include "bench/preflight/inventory.hpp"

#include "bench/session/session.hpp"
#include "bench/stages/stages.hpp"

namespace gpuaccept::stages {

Stage inventory(const std::filesystem::path& root, OptionalCount expected_gpus) {
  const auto run = [=](Session& session) {
    Inventory found = preflight::take_inventory(session.job(), HostFiles(root), session.assignment().ranks);
    found.expected_gpus = expected_gpus;
    session.results().with([&](Results& results) { results.inventory = std::move(found); });
  };
  return {.name = "inventory", .allowance_seconds = 5, .needs_devices = false, .run = run};
}

}  // namespace gpuaccept::stages
