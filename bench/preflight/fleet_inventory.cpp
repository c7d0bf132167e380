#include <algorithm>
#include <map>
#include <set>

#include "bench/preflight/inventory.hpp"
#include "bench/runtime/messages.hpp"
#include "bench/runtime/progress.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::preflight {
namespace {

/// Where the scheduler shows each task only its own GPU, the host's picture is the sum of its ranks'.
void add_view(HostInventory& host, const HostInventory& view) {
  if (view.memlock_bytes)
    host.memlock_bytes = std::min(*view.memlock_bytes, host.memlock_bytes.value_or(unlimited_bytes));
  for (const GpuInventory& gpu : view.gpus) {
    const auto known = std::ranges::find(host.gpus, gpu.pci_address, &GpuInventory::pci_address);
    if (known == host.gpus.end()) {
      host.gpus.push_back(gpu);
    } else if (gpu.access > known->access) {
      *known = gpu;
    }
  }
}

/// CUDA and NVML spell an address's domain and letters differently.
std::string place_of(const std::string& host, const std::string& pci_address) {
  const std::string plain = plain_name(pci_address);
  return host + " " + plain.substr(plain.size() - std::min<std::size_t>(plain.size(), 9));
}

void mark_those_in_job(Inventory& inventory, const std::vector<Rank>& ranks) {
  std::set<std::string> driven;
  for (const Rank& rank : ranks) {
    if (rank.has_gpu()) driven.insert(place_of(rank.host, rank.pci_address));
  }
  if (driven.empty()) return;
  for (HostInventory& host : inventory.hosts) {
    for (GpuInventory& gpu : host.gpus) gpu.in_job = driven.contains(place_of(host.host, gpu.pci_address)) ? 1 : 0;
  }
}

}  // namespace

Inventory take_inventory(runtime::Job& job, const HostFiles& files, const std::vector<Rank>& ranks) {
  const runtime::Progress progress(job, "inventory");
  HostInventory own;
  job.together([&] { own = describe_host(files, telemetry::list_gpus()); });
  std::vector<HostInventory> by_rank = runtime::gather(job.control(), own);
  Inventory inventory;
  std::map<std::string, std::size_t> places;
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    HostInventory& view = by_rank[rank];
    view.host = job.hosts()[rank];
    const auto [place, is_new] = places.try_emplace(view.host, inventory.hosts.size());
    if (is_new) {
      inventory.hosts.push_back(std::move(view));
    } else {
      add_view(inventory.hosts[place->second], view);
    }
  }
  mark_those_in_job(inventory, ranks);
  return inventory;
}

}  // namespace gpuaccept::preflight
