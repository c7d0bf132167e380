// Which network ports carried the tests, and which should have.
#include "reporting/analysis/fabric.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::analysis {
namespace {

struct HostPorts {
  std::vector<NetworkPort> ports;
  std::set<std::string> near_gpus;  ///< behind the PCIe switch of one of the job's GPUs
  std::set<std::string> counted;    ///< those that tell what they have sent
  int ranks = 0;
  int gpus = 0;
  bool crossed_network = false;  ///< by NCCL's log
};

std::map<std::string, HostPorts> ports_by_host(const FabricTest& test, const Results& results) {
  std::map<std::string, HostPorts> hosts;
  for (std::size_t rank = 0; rank < results.ranks.size(); ++rank) {
    HostPorts& host = hosts[results.ranks[rank].host];
    append(host.ports, results.telemetry[rank].ports);
    host.near_gpus.insert(results.paths[rank].near_ports.begin(), results.paths[rank].near_ports.end());
    ++host.ranks;
    host.gpus = results.paths[rank].gpus_in_host;
    host.crossed_network = host.crossed_network || test.adapters.at(rank).route != Route::unknown;
  }
  for (const PortCounter& counter : test.counters) {
    if (counter.name == sent_bytes_counter && counter.after >= 0) hosts[counter.host].counted.insert(counter.port);
  }
  return hosts;
}

/// A host also has ports for storage and management. Those differ in their place, their make or their rate.
bool is_compute_port(const NetworkPort& port, const HostPorts& host, const std::set<std::string>& used) {
  const bool flat_tree = host.near_gpus.empty();
  if (flat_tree ? host.ranks < host.gpus : !host.near_gpus.contains(port.name)) return false;
  // If NCCL did use the network, then it is the counters that do not count.
  if (used.empty()) return port.rdma && !host.crossed_network;
  return std::ranges::any_of(host.ports, [&](const NetworkPort& like) {
    return used.contains(like.name) && like.rdma == port.rdma && like.link_layer == port.link_layer &&
           like.board == port.board && (!flat_tree || (port.rdma && like.rate_gbps == port.rate_gbps));
  });
}

}  // namespace

std::vector<std::string> named_ports(const FabricTest& test, const std::vector<Rank>& ranks) {
  // Release 0.1.0 gave every GPU of a flat PCI tree the same port, and recorded no distance.
  std::map<std::string, std::multiset<std::string>> by_host;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) by_host[ranks[rank].host].insert(test.adapters.at(rank).port);
  std::vector<std::string> ports;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const Adapter& adapter = test.adapters[rank];
    const std::multiset<std::string>& all = by_host.at(ranks[rank].host);
    const bool guessed = !adapter.observed && adapter.distance == Distance::unknown &&
                         adapter.route == Route::unknown && all.size() > 1 && all.count(adapter.port) == all.size();
    ports.push_back(guessed ? "" : adapter.port);
  }
  return ports;
}

std::map<std::string, std::set<std::string>> ports_that_sent(const FabricTest& test) {
  std::map<std::string, std::set<std::string>> ports;
  for (const PortCounter& counter : test.counters) {
    // Each port of a pair sends several times this, and a host's background traffic far less.
    if (counter.name == sent_bytes_counter && test.pair_bytes > 0 &&
        counter.after - counter.before > test.pair_bytes / 4)
      ports[counter.host].insert(counter.port);
  }
  return ports;
}

std::map<std::string, std::vector<std::string>> idle_compute_ports(const FabricTest& test, const Results& results) {
  std::map<std::string, std::vector<std::string>> idle;
  if (test.pairs.empty() || results.telemetry.empty() || results.paths.empty()) return idle;
  std::map<std::string, std::set<std::string>> used = ports_that_sent(test);
  for (const auto& [name, host] : ports_by_host(test, results)) {
    for (const NetworkPort& port : host.ports) {
      if (port.active && host.counted.contains(port.name) && !used[name].contains(port.name) &&
          is_compute_port(port, host, used[name]))
        idle[name].push_back(port.name);
    }
  }
  return idle;
}

}  // namespace gpuaccept::analysis
