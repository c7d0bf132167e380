#include "reporting/store/groups.hpp"

namespace gpuaccept::store {
namespace {

constexpr ListColumns nvlinks_of_ranks{.axis = "bundle", .owner = "rank"};
constexpr ListColumns gpus_of_hosts{.axis = "gpu", .owner = "host"};
constexpr ListColumns disks_of_hosts{.axis = "disk", .owner = "host"};
constexpr ListColumns ports_of_hosts{.axis = "port", .owner = "host", .except = "rdma"};

}  // namespace

void write_inventory(const h5::Writer& root, const Results& results) {
  const Inventory& inventory = results.inventory;
  if (inventory.hosts.empty() && inventory.setup.empty()) return;
  const h5::Writer group = root.group("inventory");
  group.attribute("expected_gpus", inventory.expected_gpus.value_or(0));
  write_table(group.group("hosts"), "host", inventory.hosts);
  write_lists(group.group("gpus"), gpus_of_hosts, inventory.hosts, &HostInventory::gpus);
  write_lists(group.group("rdma_ports"), ports_of_hosts, inventory.hosts, &HostInventory::rdma_ports);
  write_lists(group.group("interfaces"), ports_of_hosts, inventory.hosts, &HostInventory::interfaces);
  write_lists(group.group("disks"), disks_of_hosts, inventory.hosts, &HostInventory::disks);
  write_table(group.group("setup"), "finding", inventory.setup);
}

void read_inventory(const Group& root, Results& results) {
  if (!root.has("inventory")) return;
  Inventory& inventory = results.inventory;
  const Group group = root.open("inventory");
  if (const auto expected = group.attribute<std::int64_t>("expected_gpus"); expected > 0) {
    inventory.expected_gpus = expected;
  }
  inventory.hosts = read_table<HostInventory>(group.open("hosts"), {"host"});
  read_lists(group.open("gpus"), gpus_of_hosts, inventory.hosts, &HostInventory::gpus);
  read_lists(group.open("rdma_ports"), ports_of_hosts, inventory.hosts, &HostInventory::rdma_ports);
  for (HostInventory& host : inventory.hosts) {
    for (NetworkPort& port : host.rdma_ports) port.rdma = true;
  }
  if (group.has("interfaces"))
    read_lists(group.open("interfaces"), ports_of_hosts, inventory.hosts, &HostInventory::interfaces);
  if (group.has("disks")) read_lists(group.open("disks"), disks_of_hosts, inventory.hosts, &HostInventory::disks);
  inventory.setup = read_table<SetupFinding>(group.open("setup"), {"finding"});
}

void write_paths(const h5::Writer& root, const Results& results) {
  if (results.paths.empty()) return;
  const h5::Writer group = write_table(root.group("paths"), "rank", results.paths);
  write_lists(group.group("nvlinks"), nvlinks_of_ranks, results.paths, &GpuPath::nvlinks);
}

void read_paths(const Group& root, Results& results) {
  if (!root.has("paths")) return;
  Group group = root.open("paths");
  results.paths = read_table<GpuPath>(group.axis("rank", results.ranks.size()), {"rank"});
  read_lists(group.open("nvlinks"), nvlinks_of_ranks, results.paths, &GpuPath::nvlinks);
}

}  // namespace gpuaccept::store
