// Two or three faults of one rail at once, at random places. The verdict is compared with what was planted.
#include "tests/support/planted_faults.hpp"

#include <numeric>

#include "tests/reporting/judging.hpp"

namespace gpuaccept::testing {
namespace {

using HostNumbers = std::set<int>;
using LeafSizes = std::vector<int>;

constexpr Flaw too_slow{.share = 0.5};
constexpr Flaw a_little_slow{.share = 0.86};
constexpr Flaw long_stalls{.stall_chance = 1, .stall_share = 0.5};
constexpr Flaw short_stalls{.stall_chance = 1, .stall_share = 0.86};

/// What the rows of `fabric` do to the hosts.
struct Fates {
  HostNumbers drained;
  HostNumbers held_back;  ///< drained or untested

  explicit Fates(const Verdict& verdict) {
    for (const PartResult& row : verdict.parts) {
      if (row.id != "fabric" || row.status != Status::fail || row.replaced) continue;
      for (const std::string& name : row.hosts) {
        held_back.insert(std::stoi(name.substr(1)));
        if (is_on_one_host(row.part.kind)) drained.insert(std::stoi(name.substr(1)));
      }
    }
  }
  bool holds_back(const HostNumbers& hosts) const { return std::ranges::includes(held_back, hosts); }
  bool drains_only(const HostNumbers& hosts) const { return std::ranges::includes(hosts, drained); }
};

/// A network whose hosts are dealt among the leaves by chance. Every other seed has a topology.
struct DealtNetwork : PlantedFaults {
  unsigned seed;
  std::vector<int> hosts;  ///< leaf by leaf

  DealtNetwork(const LeafSizes& sizes, unsigned its_seed) : seed(its_seed) {
    std::mt19937 random(seed);
    for (int host = 0; host < std::reduce(sizes.begin(), sizes.end()); ++host) {
      hosts.push_back(host);
      std::swap(hosts.back(), hosts[random() % hosts.size()]);
    }
    leaves.resize(hosts.size());
    auto next = hosts.begin();
    for (int leaf = 0; leaf < std::ssize(sizes); ++leaf) {
      for (int place = 0; place < sizes[leaf]; ++place) leaves[*next++] = leaf;
    }
    with_topology = seed % 2 == 0;
  }

  HostNumbers first(int count) const { return {hosts.begin(), hosts.begin() + count}; }
  analysis::RankPair path(std::size_t one, std::size_t other) const {
    return {std::min(hosts[one], hosts[other]), std::max(hosts[one], hosts[other])};
  }
  Fates fates() const { return Fates(judge_run(measure(seed), criteria())); }
  Fates fates_before_cross_checks() const {
    Results results = measure(seed);
    std::erase_if(results.fabric[0].pairs, [](const PairTest& pair) { return pair.cross_check; });
    results.complete = results.fabric[0].complete = false;
    return Fates(judge_run(results, criteria()));
  }
  Fates fates_after(const PlantedFaults& retested) const {
    acceptance::Evidence evidence{.runs = {{"first.h5", measure(seed)}, {"retest.h5", retested.measure(seed + 1)}}};
    evidence.runs[0].results.provenance = {.command = "accept", .start_time = "2025-01-01"};
    evidence.runs[1].results.provenance = {.command = "accept", .start_time = "2025-01-02"};
    return Fates(acceptance::judge(evidence, criteria()));
  }
};

template <typename CheckOne>
void for_each_network(const std::vector<LeafSizes>& shapes, unsigned seeds, const CheckOne& check_one) {
  for (const LeafSizes& sizes : shapes) {
    for (unsigned seed = 0; seed < seeds; ++seed) {
      CAPTURE(sizes, seed);
      check_one(DealtNetwork(sizes, seed));
    }
  }
}

TEST_CASE("of two leaves that fit alike, the hosts of neither are accepted") {
  for_each_network({{4, 4}, {6, 6}}, 8, [](DealtNetwork network) {
    network.uplinks[0] = too_slow;
    const Fates fates = network.fates();
    CHECK(fates.held_back.size() == network.hosts.size());
    CHECK(fates.drained.empty());
  });
}

TEST_CASE("no bad uplink lies between two hosts that are accepted") {
  for_each_network({{1, 4, 4}, {4, 4, 1}, {3, 5}, {5, 3}, {4, 4, 4}, {6, 6, 6, 6}}, 12, [](DealtNetwork network) {
    for (const Flaw& flaw : {too_slow, long_stalls}) {
      CAPTURE(flaw.share);
      network.uplinks[0] = flaw;
      const Fates fates = network.fates();
      std::set<bool> sides;
      for (const int host : network.hosts) {
        if (!fates.held_back.contains(host)) sides.insert(network.leaves[host] == 0);
      }
      CHECK(sides.size() < 2);
    }
  });
}

TEST_CASE("a search that runs out of rounds accepts no host that it has not joined to the rest") {
  for_each_network({{4, 4, 4}, {6, 6, 6, 6}, {8, 4, 4}}, 16, [](DealtNetwork network) {
    network.with_topology = false;
    network.uplinks[0] = long_stalls;
    network.adapters[network.hosts.back()] = too_slow;
    Results results = network.measure(network.seed);
    const analysis::FabricLimits limits = acceptance::fabric_limits({}, results);
    for (std::vector<PairTest>& pairs = results.fabric[0].pairs; pairs.back().cross_check;) {
      std::erase_if(pairs, [last = pairs.back().round](const PairTest& pair) { return pair.round == last; });
      const analysis::PairFindings found = analysis::analyse_pairs(results.fabric[0], results.ranks, limits);
      if (std::ranges::count(found.faults, analysis::LinkFault::Kind::network_switch, &analysis::LinkFault::kind) == 0)
        continue;
      HostNumbers accepted(network.hosts.begin(), network.hosts.end());
      for (const int host : found.unconfirmed) accepted.erase(host);
      for (const analysis::LinkFault& fault : found.faults) {
        for (const int host : fault.ranks) accepted.erase(host);
      }
      std::set<bool> sides;
      for (const int host : accepted) sides.insert(network.leaves[host] == 0);
      CHECK(sides.size() < 2);
    }
  });
}

TEST_CASE("a sound host behind uplinks that stall at times is not drained for a neighbour's stalls") {
  for_each_network({{4, 4, 4, 4}}, 30, [](DealtNetwork network) {
    network.with_topology = true;
    network.uplinks[0] = {.stall_chance = 0.5, .stall_share = 0.5};
    network.adapters[network.hosts[0]] = long_stalls;
    const Fates fates = network.fates();
    CHECK(fates.holds_back(network.first(1)));
    CHECK(fates.drains_only(network.first(1)));
  });
}

TEST_CASE("a topology that no test went by does not turn a stalling adapter into its leaf") {
  for_each_network({{2, 2, 2, 2, 2, 2}, {3, 3, 3, 3}}, 6, [](DealtNetwork network) {
    network.with_topology = false;
    network.adapters[network.hosts[0]] = long_stalls;
    const Results results = network.measure(network.seed);
    network.with_topology = true;
    CHECK(Fates(judge_run(results, network.criteria())).drained == network.first(1));
  });
}

TEST_CASE("the advice on a leaf that stalls names its uplinks") {
  DealtNetwork network({1, 4, 4}, 0);
  network.uplinks[0] = long_stalls;
  const Verdict verdict = judge_run(network.measure(0), network.criteria());
  const auto row = std::ranges::find(verdict.parts, "link.stalls", &PartResult::fault);
  REQUIRE(row != verdict.parts.end());
  CHECK_THAT(row->advice, contains_text("uplinks"));
}

TEST_CASE("the screening joins all the hosts, however they are cabled") {
  for (int hosts = 3; hosts < 70; ++hosts) {
    CAPTURE(hosts);
    const std::vector<PairTest> pairs = PlantedFaults{.leaves = std::vector<int>(hosts)}.measure(0).fabric[0].pairs;
    HostNumbers joined{0};
    for (int step = 0; step < hosts; ++step) {
      for (const PairTest& pair : pairs) {
        if (joined.contains(pair.ranks[0]) || joined.contains(pair.ranks[1]))
          joined.insert(pair.ranks.begin(), pair.ranks.end());
      }
    }
    CHECK(std::ssize(joined) == hosts);
  }
}

TEST_CASE("the one or two hosts of a leaf are not drained for its uplinks") {
  for_each_network({{1, 4, 4}, {2, 5, 5}, {2, 2, 2, 2, 2, 2}}, 8, [](DealtNetwork network) {
    const auto its_hosts = static_cast<int>(std::ranges::count(network.leaves, 0));
    // Without a topology, nothing tells uplinks that one host has to itself from its cable.
    network.with_topology = network.with_topology || its_hosts == 1;
    for (const Flaw& flaw : {too_slow, long_stalls}) {
      CAPTURE(flaw.share);
      network.uplinks[0] = flaw;
      const Fates fates = network.fates();
      CHECK(fates.holds_back(network.first(its_hosts)));
      CHECK(fates.drained.empty());
    }
  });
}

TEST_CASE("a sound host behind bad uplinks is not drained because its only neighbour is bad") {
  for_each_network({{2, 4, 4}}, 8, [](DealtNetwork network) {
    network.with_topology = true;
    for (const Flaw& flaw : {too_slow, long_stalls}) {
      network.uplinks[0] = network.adapters[network.hosts[0]] = flaw;
      const Fates fates = network.fates();
      CHECK(fates.holds_back(network.first(2)));
      CHECK(fates.drains_only(network.first(1)));
    }
  });
}

TEST_CASE("a part that only warns hides no path that fails") {
  for_each_network({{3}, {4}, {4, 4, 4}}, 4, [](const DealtNetwork& sound) {
    const std::size_t last = sound.hosts.size() - 1;
    for (const auto& [mild, severe] : {std::pair{a_little_slow, too_slow}, {short_stalls, long_stalls}}) {
      for (const bool of_leaf : {false, true}) {
        CAPTURE(mild.share, of_leaf);
        DealtNetwork network = sound;
        network.all_pairs = true;
        (of_leaf ? network.uplinks[0] : network.adapters[network.hosts[0]]) = mild;
        network.paths[network.path(0, last)] = severe;
        const Fates fates = network.fates();
        CHECK(fates.holds_back({network.hosts[0], network.hosts[last]}));
        CHECK(fates.drained.empty());
      }
    }
  });
}

TEST_CASE("a rail that only warns does not lower an adapter's bar, and one that fails does not raise it") {
  for_each_network({{3}, {8}}, 4, [](DealtNetwork network) {
    const auto fates_at = [&](double rail_share) {
      for (const int host : network.hosts) network.adapters[host].share = rail_share;
      network.adapters[network.hosts[0]].share *= 0.85;
      return network.fates();
    };
    CHECK(fates_at(0.87).held_back == network.first(1));
    CHECK(fates_at(0.5).drained.empty());
  });
}

TEST_CASE("a sound host behind slow uplinks is not drained for meeting two bad neighbours") {
  for_each_network({{6, 6, 6}}, 60, [](DealtNetwork network) {
    network.with_topology = true;
    network.uplinks[0] = too_slow;
    for (const int host : network.first(2)) network.adapters[host].share = 0.6;
    CHECK(network.fates().drained == network.first(2));
  });
}

TEST_CASE("short stalls of other adapters do not hide long ones") {
  for_each_network({{4}, {6}, {4, 4, 4}}, 6, [](DealtNetwork network) {
    for (const int host : network.first(3)) network.adapters[host] = short_stalls;
    network.adapters[network.hosts[0]] = long_stalls;
    const Fates fates = network.fates();
    CHECK(fates.holds_back(network.first(1)));
    CHECK(fates.drains_only(network.first(1)));
  });
}

TEST_CASE("a host is not drained for the stalls of its partners") {
  for_each_network({{3}, {4}, {4, 4}, {4, 4, 4}}, 12, [](DealtNetwork network) {
    for (const int host : network.first(2)) network.adapters[host] = long_stalls;
    const Fates fates = network.fates();
    CHECK(fates.holds_back(network.first(2)));
    CHECK(fates.drains_only(network.first(2)));
    for (auto& [host, flaw] : network.adapters) flaw.stall_chance = 0.5;
    CHECK(network.fates().drains_only(network.first(2)));
  });
}

TEST_CASE("a path that stalls and one pause drain no host") {
  for_each_network({{3}, {4}, {4, 4}}, 4, [](DealtNetwork network) {
    network.all_pairs = true;
    network.paths[network.path(0, 1)] = long_stalls;
    network.pauses = {network.path(0, 2)};
    const Fates fates = network.fates();
    CHECK(fates.held_back == network.first(2));
    CHECK(fates.drained.empty());
  });
}

TEST_CASE("an adapter with short stalls is not held back for a slow partner") {
  for_each_network({{4}}, 4, [](DealtNetwork network) {
    network.adapters = {{network.hosts[0], too_slow}, {network.hosts[1], short_stalls}};
    CHECK(network.fates().held_back == network.first(1));
  });
}

TEST_CASE("a retest clears two faults once both are mended, and not before") {
  for_each_network({{4, 4}, {4, 4, 4}}, 2, [](DealtNetwork network) {
    const PlantedFaults mended = network;
    for (const auto& [of_adapter, of_uplinks] :
         {std::pair{too_slow, too_slow}, {long_stalls, too_slow}, {too_slow, long_stalls}}) {
      CAPTURE(of_adapter.share, of_uplinks.share);
      network.adapters[network.hosts[0]] = of_adapter;
      network.uplinks[0] = of_uplinks;
      PlantedFaults half_mended = network;
      half_mended.adapters.clear();
      CHECK(network.fates_after(network).drained == network.first(1));
      CHECK(network.fates_after(half_mended).holds_back(network.first(4)));
      CHECK(network.fates_after(mended).held_back.empty());
    }
  });
}

TEST_CASE("a run that is cut before its cross-checks drains no host for its uplinks") {
  for_each_network({{2, 2}, {4, 4}, {3, 3, 3, 3}}, 6, [](DealtNetwork network) {
    for (const Flaw& flaw : {too_slow, long_stalls}) {
      network.uplinks[0] = flaw;
      CHECK(network.fates_before_cross_checks().drained.empty());
    }
  });
}

}  // namespace
}  // namespace gpuaccept::testing
