#include <random>

#include <fmt/format.h>

#include "reporting/rules/fabric_rule.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/words.hpp"
#include "tests/reporting/judging.hpp"

namespace gpuaccept::testing {
namespace {

std::string switches_in(const std::string& text) {
  std::string shown;
  for (const auto& [name, hosts] : acceptance::parse_topology(text, "topology.conf").switches)
    shown += fmt::format("{}={} ", name, slurm_host_list(hosts));
  return shown;
}

const std::string two_leaves =
    "SwitchName=s.1.1 Nodes=n[1-2]\nSwitchName=s.1.2 Nodes=n[3-4]\nSwitchName=top Switches=s.1.[1-2]\n";

TEST_CASE("a tree reads alike from topology.conf, from scontrol, and as people save it") {
  for (const std::string& text :
       {two_leaves,
        std::string(
            "$ scontrol show topology\nSwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-4] Switches=s.1.[1-2]\n"
            "SwitchName=s.1.1 Level=0 LinkSpeed=1 Nodes=n[1-2]\nSwitchName=s.1.2 Level=0 LinkSpeed=1 Nodes=n[3-4]"),
        std::string(
            "\xEF\xBB\xBF# SwitchName=old Nodes=x\r\n\r\nswitchname = s.1.1\tNODES=\"N1.example,n2\" # rack 1\r\n"
            "SwitchName=s.1.2 Nodes=n3,\\\r\n  n4\r\nSwitchName=top Switches=s.1.1, s.1.2\r\n")})
    CHECK(switches_in(text) == "s.1.1=n[1-2] s.1.2=n[3-4] top=n[1-4] ");
}

TEST_CASE("a topology may have no root, a node under two leaves, and blocks that are padded or empty") {
  CHECK(switches_in("SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[2-3]") == "a=n[1-2] b=n[2-3] ");
  CHECK(switches_in("BlockName=b1 BlockIndex=0 Nodes=t1,fake01 BlockSize=2\nBlockName=b2\nBlockSizes=2,4\n"
                    "AggregatedBlock=b[1-2] Nodes=t[1-3]") == "b1=fake01,t1 b[1-2]=t[1-3] ");
}

TEST_CASE("a bad topology is refused with its line and the fix") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "has no SwitchName="},
      {"- topology: tree\n  tree:\n", "scontrol show topology"},
      {"Include more.conf", "line 1: Include is not followed"},
      {"\nSwitchName=a Nodes=n[1-", "line 2: its nodes are not a Slurm host list"},
      {"SwitchNane=a Nodes=n1", "needs SwitchName="},
      {"SwitchName=a Node=n1", "needs Nodes= or Switches="},
      {"SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2", "also on line 1"},
      {"SwitchName=a Nodes=n1 n2", "'n2' is out of place"},
      {"SwitchName=a Nodes=n1 SwitchName=b Nodes=n2", "one switch on each line"},
      {"SwitchName=a Switches=b", "no line defines the switch 'b'"},
      {"SwitchName=a Switches=b\nSwitchName=b Switches=a", "below itself"}};
  for (const auto& each : cases) CHECK_THROWS_WITH(switches_in(each.first), contains_text(each.second));
  CHECK_THROWS_WITH(judge_run(example_results(), {.topology = acceptance::parse_topology(two_leaves, "")}),
                    contains_text("has none of these hosts"));
}

TEST_CASE("any damage to a topology is read or refused") {
  std::mt19937 random(15);  // NOLINT(cert-msc32-c,cert-msc51-cpp): seeded, so that a failure can be repeated
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    std::string damaged = two_leaves;
    damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      const acceptance::Topology read = acceptance::parse_topology(damaged, "");
      REQUIRE(acceptance::parse_topology(read.text, "") == read);
    } catch (const InputError&) {
      ++refused;
    }
  }
  CHECK(refused > 100);
}

/// Leaves of eight hosts under a spine. Flows that leave a leaf at the same time share its eight uplinks evenly, as
/// adaptive routing has them do, and none is faster than one uplink.
struct LeafAndSpine {
  int hosts = 64;
  int rails = 1;
  bool named_in_turn = true;  ///< else the hosts are dealt among the leaves, so that no neighbours share one
  int slow_leaf = -1;         ///< its uplinks came up at half their rate
  int slow_rail = -1;         ///< the only rail on which it has; or -1 for all
  int slow_adapter = -1;

  int leaf_of(int host) const { return named_in_turn ? host / 8 : host % (hosts / 8); }

  std::vector<std::string> hosts_of(int leaf) const {
    std::vector<std::string> names;
    for (int host = 0; host < hosts; ++host) {
      if (leaf_of(host) == leaf) names.push_back(fmt::format("n{:03}", host));
    }
    return names;
  }

  acceptance::Criteria with_topology() const {
    std::string text = fmt::format("SwitchName=spine Switches=leaf[0-{}]\n", hosts / 8 - 1);
    for (int leaf = 0; leaf < hosts / 8; ++leaf)
      text += fmt::format("SwitchName=leaf{} Nodes={}\n", leaf, slurm_host_list(hosts_of(leaf)));
    return {.topology = acceptance::parse_topology(text, "")};
  }

  double rate_of(const analysis::RankPair& pair, const std::vector<analysis::RankPair>& turn) const {
    const auto crosses = [&](const analysis::RankPair& each, int leaf) {
      return (leaf_of(each[0] / rails) == leaf) != (leaf_of(each[1] / rails) == leaf);
    };
    double rate = 47.5e9;
    for (const int rank : pair) {
      if (rank == slow_adapter) rate = std::min(rate, 30e9);
      const int leaf = leaf_of(rank / rails);
      if (!crosses(pair, leaf)) continue;
      const double uplink = leaf == slow_leaf && (slow_rail < 0 || rank % rails == slow_rail) ? 24e9 : 48e9;
      const auto flows = std::ranges::count_if(turn, [&](const auto& each) { return crosses(each, leaf); });
      rate = std::min({rate, uplink, 8 * uplink / static_cast<double>(flows)});
    }
    return rate;
  }

  Verdict judge(const acceptance::Criteria& criteria, unsigned seed = 1) const {
    std::mt19937 random(seed);
    Results results{.provenance = {.command = "collectives"}, .complete = true};
    for (int rank = 0; rank < hosts * rails; ++rank)
      results.ranks.push_back({fmt::format("n{:03}", rank / rails), rank % rails, "cuda:0"});
    FabricTest test{.name = "fabric", .pair_bytes = 1 << 29, .complete = true};
    test.adapters.assign(results.ranks.size(), {.rate_gbps = 400});
    analysis::PairSchedule schedule(results.ranks, acceptance::fabric_limits(criteria, results), false);
    for (analysis::PairRound round = schedule.next(test); !round.turns.empty(); round = schedule.next(test)) {
      for (const std::vector<analysis::RankPair>& turn : round.turns) {
        for (const analysis::RankPair& pair : turn) {
          const double seconds = 0x1p29 / rate_of(pair, turn) * (0.98 + 0.04 * static_cast<double>(random()) * 0x1p-32);
          test.pairs.push_back(
              {round.number, round.cross_check, pair, {}, std::vector(6, static_cast<float>(seconds))});
        }
      }
    }
    results.fabric.push_back(test);
    return judge_run(results, criteria);
  }
};

using Culprits = std::set<std::string>;

Culprits names_of(const Verdict& verdict) {
  Culprits names;
  for (const Culprit& culprit : verdict.culprits)
    names.insert(fmt::format("{}: {}", name_of(culprit.kind), culprit.name));
  return names;
}

TEST_CASE("a leaf with slow uplinks is named, beside an unrelated adapter, and its hosts are not drained") {
  for (const auto& [hosts, fabrics] : {std::pair{32, 20U}, {64, 100U}, {512, 20U}}) {
    for (unsigned seed = 0; seed < fabrics; ++seed) {
      std::mt19937 random(seed);
      LeafAndSpine fabric{.hosts = hosts, .named_in_turn = seed % 3 > 0};
      REQUIRE(names_of(fabric.judge(fabric.with_topology(), seed)).empty());
      fabric.slow_leaf = static_cast<int>(random() % (hosts / 8));
      const std::string below = slurm_host_list(fabric.hosts_of(fabric.slow_leaf));
      Culprits others;
      if (seed % 2 == 1) {
        fabric.slow_adapter = static_cast<int>(random() % hosts);
        others = {fmt::format("host: n{:03}", fabric.slow_adapter)};
      }
      CAPTURE(hosts, seed, fabric.slow_leaf, fabric.slow_adapter);
      Culprits expected = others;
      expected.insert(fmt::format("switch: switch leaf{} ({})", fabric.slow_leaf, below));
      CHECK(names_of(fabric.judge(fabric.with_topology(), seed)) == expected);

      if (!fabric.named_in_turn ||
          (fabric.slow_adapter >= 0 && fabric.leaf_of(fabric.slow_adapter) == fabric.slow_leaf))
        continue;
      others.insert(fmt::format("switch: the way between {} and the other hosts", below));
      CHECK(names_of(fabric.judge({}, seed)) == others);
    }
  }
}

TEST_CASE("a leaf is named once for all its rails, or with the rail that it serves") {
  LeafAndSpine fabric{.hosts = 32, .rails = 4, .slow_leaf = 1};
  CHECK(names_of(fabric.judge(fabric.with_topology())) == Culprits{"switch: switch leaf1 (n[008-015])"});
  fabric.slow_rail = 3;
  const Verdict verdict = fabric.judge(fabric.with_topology());
  CHECK(names_of(verdict) == Culprits{"switch: switch leaf1 (rail 3 of n[008-015])"});
  CHECK(verdict.outcome == Outcome::fail);
  CHECK(drain_advice(verdict).exclude.empty());
}

TEST_CASE("of two leaves, either may be the slow one") {
  const LeafAndSpine fabric{.hosts = 16, .slow_leaf = 1};
  CHECK(names_of(fabric.judge(fabric.with_topology())) == Culprits{"switch: switch leaf0 or leaf1 (n[000-007])"});
}

TEST_CASE("hosts that the topology lacks are listed, and still tested") {
  const LeafAndSpine fabric{.hosts = 16, .slow_adapter = 15};
  const Verdict verdict = fabric.judge({.topology = acceptance::parse_topology("SwitchName=s Nodes=n[000-013]", "")});
  CHECK(names_of(verdict) == Culprits{"host: n015"});
  CHECK_THAT(check_named(verdict, "fabric").detail,
             contains_text("not in the topology, and tested all the same: n[014-015]"));
}

}  // namespace
}  // namespace gpuaccept::testing
