#include "reporting/store/inventory_group.hpp"

#include <algorithm>
#include <cmath>

namespace gpuaccept::store {
namespace {

template <typename Record>
void write_fields(h5::Writer& group, const std::string& axis, const std::vector<Record>& records, const auto& texts,
                  const auto& readings) {
  for (const auto& [name, member] : texts) group.column(name, records, member, axis);
  for (const auto& field : readings) {
    const auto as_number = [&](const Record& record) -> double {
      const OptionalCount reading = record.*field.member;
      return !reading ? NAN : reading == unlimited_bytes ? INFINITY : static_cast<double>(*reading);
    };
    group.column(field.name, records, as_number, axis, field.units);
  }
}

template <typename Record>
std::vector<Record> records_for(const h5::Reader& group, const std::string& column) {
  constexpr std::size_t most_parts = 1'000'000;
  const std::size_t count = group.shape(column, 1)[0];
  if (count > most_parts) group.refuse(column, "has more than a million entries");
  return std::vector<Record>(count);
}

template <typename Record>
std::vector<Record> read_fields(const h5::Reader& group, const auto& texts, const auto& readings) {
  std::vector<Record> records = records_for<Record>(group, texts[0].first);
  for (const auto& [name, member] : texts) group.column(name, records, member);
  for (const auto& field : readings) {
    const std::vector<double> numbers = group.dataset<double>(field.name, {records.size()});
    for (std::size_t at = 0; at < records.size(); ++at) {
      if (numbers[at] >= 0)
        records[at].*field.member = numbers[at] < 0x1p62 ? std::llround(numbers[at]) : unlimited_bytes;
    }
  }
  return records;
}

/// Every host's parts, one after another, with the column `host` to tell whose each is.
template <typename Part>
std::vector<Part> write_hosts_of(h5::Writer& group, const std::string& axis, const std::vector<HostInventory>& hosts,
                                 std::vector<Part> HostInventory::*list) {
  std::vector<Part> parts;
  std::vector<int> owners;
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    parts.insert(parts.end(), (hosts[host].*list).begin(), (hosts[host].*list).end());
    owners.resize(parts.size(), static_cast<int>(host));
  }
  group.axis(axis, parts.size());
  group.dataset("host", owners, {axis});
  return parts;
}

template <typename Part>
void give_to_hosts(const h5::Reader& group, std::vector<Part> parts, std::vector<HostInventory>& hosts,
                   std::vector<Part> HostInventory::*list) {
  const std::vector<int> owners = group.dataset<int>("host", {parts.size()});
  for (std::size_t at = 0; at < parts.size(); ++at) {
    if (owners[at] < 0 || owners[at] >= std::ssize(hosts))
      group.refuse("host", "names a host that the inventory lacks");
    (hosts[owners[at]].*list).push_back(std::move(parts[at]));
  }
}

constexpr std::array setup_fields{std::pair{"id", &SetupFinding::id}, std::pair{"status", &SetupFinding::status},
                                  std::pair{"detail", &SetupFinding::detail},
                                  std::pair{"advice", &SetupFinding::advice}};

}  // namespace

void write_inventory(const h5::Writer& root, const Inventory& inventory) {
  if (inventory.hosts.empty() && inventory.setup.empty()) return;
  const h5::Writer group = root.group("inventory");
  group.attribute("expected_gpus", inventory.expected_gpus.value_or(0));

  h5::Writer hosts = group.group("hosts");
  hosts.axis("host", inventory.hosts.size());
  write_fields(hosts, "host", inventory.hosts, host_text_fields, host_count_fields);

  h5::Writer gpus = group.group("gpus");
  const std::vector<GpuInventory> all_gpus = write_hosts_of(gpus, "gpu", inventory.hosts, &HostInventory::gpus);
  write_fields(gpus, "gpu", all_gpus, gpu_text_fields, gpu_count_fields);
  const auto access = [](const GpuInventory& gpu) {
    return std::string(gpu_access_names.at(static_cast<std::size_t>(gpu.access)));
  };
  gpus.column("access", all_gpus, access, "gpu");

  h5::Writer ports = group.group("rdma_ports");
  const std::vector<NetworkPort> all_ports = write_hosts_of(ports, "port", inventory.hosts, &HostInventory::rdma_ports);
  const auto active = [](const NetworkPort& port) { return int{port.active}; };
  ports.column("name", all_ports, &NetworkPort::name, "port");
  ports.column("active", all_ports, active, "port");
  ports.column("rate_gbps", all_ports, &NetworkPort::rate_gbps, "port", "Gbit/s");

  h5::Writer setup = group.group("setup");
  setup.axis("finding", inventory.setup.size());
  for (const auto& [name, member] : setup_fields) setup.column(name, inventory.setup, member, "finding");
}

Inventory read_inventory(const h5::Reader& root) {
  if (!root.has("inventory")) return {};
  const h5::Reader group = root.group("inventory");
  Inventory inventory{.hosts = read_fields<HostInventory>(group.group("hosts"), host_text_fields, host_count_fields)};
  if (const auto expected = group.attribute<std::int64_t>("expected_gpus"); expected > 0)
    inventory.expected_gpus = expected;

  const h5::Reader gpus = group.group("gpus");
  std::vector<GpuInventory> all_gpus = read_fields<GpuInventory>(gpus, gpu_text_fields, gpu_count_fields);
  const auto accesses = gpus.dataset<std::string>("access", {all_gpus.size()});
  for (std::size_t at = 0; at < all_gpus.size(); ++at) {
    const auto known = std::ranges::find(gpu_access_names, accesses[at]);
    if (known == gpu_access_names.end()) gpus.refuse("access", "holds an unknown word");
    all_gpus[at].access = static_cast<GpuAccess>(known - gpu_access_names.begin());
  }
  give_to_hosts(gpus, std::move(all_gpus), inventory.hosts, &HostInventory::gpus);

  const h5::Reader ports = group.group("rdma_ports");
  std::vector<NetworkPort> all_ports = records_for<NetworkPort>(ports, "name");
  ports.column("name", all_ports, &NetworkPort::name);
  ports.column("rate_gbps", all_ports, &NetworkPort::rate_gbps);
  const std::vector<int> active = ports.dataset<int>("active", {all_ports.size()});
  for (std::size_t at = 0; at < all_ports.size(); ++at) {
    all_ports[at].rdma = true;
    all_ports[at].active = active[at] != 0;
  }
  give_to_hosts(ports, std::move(all_ports), inventory.hosts, &HostInventory::rdma_ports);

  const h5::Reader setup = group.group("setup");
  inventory.setup = records_for<SetupFinding>(setup, "id");
  for (const auto& [name, member] : setup_fields) setup.column(name, inventory.setup, member);
  return inventory;
}

}  // namespace gpuaccept::store
