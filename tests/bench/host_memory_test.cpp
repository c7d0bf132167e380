#include <thread>

#include <fmt/format.h>
#include <sched.h>

#include "bench/probes/host_probes.hpp"
#include "tests/bench/telemetry/test_host.hpp"
#include "tests/support/catch.hpp"

namespace gpuaccept::testing {
namespace {

telemetry::NumaNode own_numa_node() { return {.cpus = std::to_string(::sched_getcpu()), .free_bytes = INT64_MAX / 4}; }

TEST_CASE("a NUMA node's memory is timed, unless it is full or the job has none of its CPUs") {
  const TestHost host;
  const HostFiles files(host.root());
  telemetry::NumaNode node = own_numa_node();
  const HostTest test = probes::time_host_memory(files, node, true);
  CHECK((test.problem.empty() && test.threads == 1 && test.work == 65536 && test.rate() > 0));
  node.free_bytes = 1000;
  CHECK(probes::time_host_memory(files, node, true).problem == "too little of its memory is free");
  node.cpus = "60000";
  CHECK(probes::time_host_memory(files, node, true).problem == "the job has none of its CPUs");
}

TEST_CASE("a NUMA node whose CPUs are at work is left alone") {
  const telemetry::NumaNode node = own_numa_node();
  const std::jthread job([&](const std::stop_token& stop) {
    cpu_set_t only{};
    CPU_SET(std::stoi(node.cpus), &only);
    ::sched_setaffinity(0, sizeof only, &only);
    while (!stop.stop_requested()) continue;
  });
  const HostTest test = probes::time_host_memory(HostFiles("/"), node, false);
  CHECK((test.problem == "other work had its CPUs" && test.rate() == 0));
}

TEST_CASE("this machine's memory at full size", "[.benchmark]") {
  const HostFiles files("/");
  for (const telemetry::NumaNode& node : telemetry::numa_nodes_with_cpus(files)) {
    const HostTest test = probes::time_host_memory(files, node, false);
    fmt::print("NUMA node {}: {:.1f} GB/s on {} cores, with {:.0f}% other load. {}\n", node.number, test.rate(),
               test.threads, 100 * test.other_load, test.problem);
    CHECK((test.rate() > 0) == test.problem.empty());
  }
}

}  // namespace
}  // namespace gpuaccept::testing
