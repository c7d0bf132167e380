// Prints the figures of docs/fabric.md: what the verdict makes of simulated leaf-and-spine networks.
#include "reporting/verdict/judge.hpp"
#include "tests/support/leaf_and_spine.hpp"

namespace gpuaccept::testing {
namespace {

/// Whether the network's checks fail exactly these parts.
bool names(const LeafAndSpine& fabric, unsigned seed, const std::set<std::string>& parts) {
  const acceptance::Criteria criteria = fabric.with_topology();
  std::set<std::string> named;
  for (const Culprit& culprit :
       acceptance::judge({.runs = {{"", fabric.measure(criteria, seed)}}}, criteria).culprits) {
    if (culprit.status == Status::fail) named.insert(culprit.name);
  }
  return named == parts;
}

void print_curve(int hosts, unsigned fabrics, int hashed_flows) {
  std::array<int, 5> right{};
  for (unsigned seed = 0; seed < fabrics; ++seed) {
    std::mt19937 random(~seed);
    const LeafAndSpine healthy{.hosts = hosts, .hashed_flows = hashed_flows, .named_in_turn = seed % 3 > 0};
    const int leaf = static_cast<int>(random() % (hosts / LeafAndSpine::leaf_hosts));
    const std::string its_name = fmt::format("switch leaf{} ({})", leaf, slurm_host_list(healthy.hosts_of(leaf)));
    std::array<LeafAndSpine, 5> cases{healthy, healthy, healthy, healthy, healthy};
    cases[1].slow_leaf = cases[2].slow_leaf = cases[3].thin_leaf = leaf;
    cases[2].slow_adapter = static_cast<int>(random() % hosts);
    cases[4].uplinks /= 2;
    const std::array<std::set<std::string>, 5> expected{
        {{}, {its_name}, {its_name, fmt::format("n{:03}", cases[2].slow_adapter)}, {its_name}, {"the spine"}}};
    for (std::size_t at = 0; at < cases.size(); ++at) right[at] += names(cases[at], seed, expected[at]) ? 1 : 0;
  }
  fmt::print(
      "{} hosts, {} hashed flows, of {}: healthy {}, slow leaf {}, leaf and adapter {}, thin leaf {}, 2:1 spine {}\n",
      hosts, hashed_flows, fabrics, right[0], right[1], right[2], right[3], right[4]);
}

}  // namespace
}  // namespace gpuaccept::testing

int main(int count, char** words) {
  if (count != 3 || std::atoi(words[1]) < 24) {
    fmt::print(stderr, "usage: fabric_curve HOSTS FABRICS\nHOSTS is a multiple of 8, from 24.\n");
    return 2;
  }
  for (const int hashed_flows : {0, 1, 4})
    gpuaccept::testing::print_curve(std::atoi(words[1]), std::atoi(words[2]), hashed_flows);
}
