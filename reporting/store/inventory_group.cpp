#include "reporting/store/groups.hpp"

namespace gpuaccept::store {
namespace {

constexpr ListColumns gpus_of_hosts{.axis = "gpu", .owner = "host"};
constexpr ListColumns rdma_ports_of_hosts{.axis = "port", .owner = "host", .except = "rdma"};

}  // namespace

void write_inventory(const h5::Writer& root, const Results& results) {
  const Inventory& inventory = results.inventory;
  if (inventory.hosts.empty() && inventory.setup.empty()) return;
  const h5::Writer group = root.group("inventory");
  group.attribute("expected_gpus", inventory.expected_gpus.value_or(0));
  write_table(group.group("hosts"), "host", inventory.hosts);
  write_lists(group.group("gpus"), gpus_of_hosts, inventory.hosts, &HostInventory::gpus);
  write_lists(group.group("rdma_ports"), rdma_ports_of_hosts, inventory.hosts, &HostInventory::rdma_ports);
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
  read_lists(group.open("rdma_ports"), rdma_ports_of_hosts, inventory.hosts, &HostInventory::rdma_ports);
  for (HostInventory& host : inventory.hosts) {
    for (NetworkPort& port : host.rdma_ports) port.rdma = true;
  }
  inventory.setup = read_table<SetupFinding>(group.open("setup"), {"finding"});
}

}  // namespace gpuaccept::store
