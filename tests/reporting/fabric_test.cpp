#include <bit>

#include "reporting/render/tables.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/simulated_fabric.hpp"

using namespace gpuaccept;
using testing::SimulatedFabric;

namespace {

using HostNames = std::vector<std::string>;

bool tells(const Check& check, const std::string& words) { return check.detail.find(words) != std::string::npos; }

int rounds_in(const Results& results) { return results.fabric[0].pairs.back().round + 1; }

/// One host of 8 H100s, whose all-reduce of 8 GiB reaches this bus bandwidth twice.
Results lone_h100_host(double gb_per_second) {
  Results results = SimulatedFabric(1, 8).measure(1);
  for (Rank& rank : results.ranks) rank.gpu_name = "NVIDIA H100 80GB HBM3";
  std::vector<Sweep>& sweeps = results.fabric[0].sweeps;
  for (SweepCell& cell : sweeps[0].cells) cell.seconds = static_cast<float>(0x1p33 * 1.75 / gb_per_second / 1e9);
  sweeps.push_back(sweeps[0]);
  sweeps[1].scope = SweepScope::host_recheck;
  return results;
}

}  // namespace

TEST_CASE("sizes and bus bandwidths are those of nccl-tests") {
  CHECK(block_floats(Collective::all_reduce, 8, 8) == 2);
  CHECK(block_floats(Collective::all_gather, 64, 8) == 0);
  CHECK(block_floats(Collective::all_to_all, 1024, 3) == 84);
  const std::array factors{1.5, 0.75, 0.75, 1.0, 1.0, 0.75, 1.0};
  for (std::size_t i = 0; i < factors.size(); ++i) {
    Sweep sweep{static_cast<Collective>(i), SweepScope::job, {0, 0, 0, 0}, {1}, {4, {.bytes = 1000, .seconds = 0.25F}}};
    sweep.cells[2].seconds = 0.5F;
    CHECK(result_of(sweep, 0, {0, 1, 2, 3}).algorithm_bandwidth == 2000);
    CHECK(result_of(sweep, 0, {0, 1, 2, 3}).bus_bandwidth == 2000 * factors[i]);
  }
}

TEST_CASE("a healthy fleet of any size passes in three rounds, and --all-pairs meets every pair once") {
  for (int hosts = 2; hosts <= 13; ++hosts) {
    CAPTURE(hosts);
    SimulatedFabric fleet(hosts, 2);
    CHECK(fleet.judge().status == Status::pass);
    CHECK(rounds_in(fleet.measure(1)) == (hosts == 2 ? 1 : 3));
    fleet.all_pairs = true;
    const std::vector<PairTest> pairs = fleet.measure(1).fabric[0].pairs;
    std::set<std::pair<int, int>> met, seats;
    for (const PairTest& pair : pairs) {
      met.insert(std::minmax(pair.ranks[0], pair.ranks[1]));
      seats.insert({{pair.round, pair.ranks[0]}, {pair.round, pair.ranks[1]}});
    }
    CHECK((std::ssize(met) == std::int64_t{hosts} * (hosts - 1) && met.size() == pairs.size() &&
           seats.size() == 2 * pairs.size()));
  }
}

TEST_CASE("a bad host, a bad adapter and a bad path are told apart") {
  SimulatedFabric fleet(12, 2);
  SECTION("host") {
    fleet.adapter_shares = {{18, 0.25}, {19, 0.25}};
    CHECK(tells(fleet.judge(), "node9's link runs at a quarter of its rate"));
    CHECK(fleet.judge().hosts() == HostNames{"node9"});
  }
  SECTION("adapter") {
    fleet.adapter_shares = {{19, 0.5}};
    CHECK(tells(fleet.judge(), "node9's adapter on rail 1 (mlx5_1:1) runs at half of its rate"));
    CHECK(fleet.judge().ranks() == std::vector{19});
  }
  SECTION("path") {
    fleet.all_pairs = true;
    fleet.path_shares = {{{4, 10}, 0.5}};
    CHECK(tells(fleet.judge(), "the path between node2 and node5 on rail 0"));
  }
  CHECK(fleet.judge().status == Status::fail);
}

TEST_CASE("a slow adapter warns past 10% and fails past 20%") {
  for (const auto& [share, status] : {std::pair{0.95, Status::pass}, {0.85, Status::warn}, {0.75, Status::fail}}) {
    SimulatedFabric fleet(8, 1);
    fleet.adapter_shares = {{3, share}};
    CHECK(fleet.judge().status == status);
  }
}

TEST_CASE("an adapter on the edge of the limit does not bring blame on its partners") {
  CHECK(testing::simulate_fleets(64, 100, testing::one_adapter_at(0.90)).accused_healthy == 0);
}

TEST_CASE("up to half of the hosts may be slow, and the rounds stay few") {
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937_64 random(seed);
    const auto hosts = static_cast<unsigned>(3 + random() % 30);
    SimulatedFabric fleet(static_cast<int>(hosts), 1);
    fleet.line_rate_gbps = seed % 2 == 0 ? 400 : 0;
    for (auto faults = 1 + random() % (hosts / 2); faults > 0; --faults)
      fleet.adapter_shares[static_cast<int>(random() % hosts)] = 0.5;
    std::vector<int> slow;
    slow.reserve(fleet.adapter_shares.size());
    for (const auto& [rank, share] : fleet.adapter_shares) slow.push_back(rank);
    CAPTURE(seed, hosts, slow);
    const Check check = fleet.judge(seed);
    CHECK(check.status == Status::fail);
    // Where the screening never brings two good hosts together, no host is known to be good, and none is named.
    CHECK((check.ranks() == slow || (check.ranks().empty() && tells(check, "all of rail 0"))));
    // The slow hosts must all meet each other, which takes fewer than two rounds for each.
    CHECK(rounds_in(fleet.measure(seed)) <= 6 + static_cast<int>(std::bit_width(hosts - 1) + 2 * (slow.size() - 1)));
  }
}

TEST_CASE("two hosts are held to their line rate, and share the blame unless a port shows the slow end") {
  SimulatedFabric fleet(2, 1);
  fleet.adapter_shares = {{1, 0.25}};
  CHECK(fleet.judge().hosts() == HostNames{"node0", "node1"});
  Results results = fleet.measure(1);
  results.fabric[0].adapters[1].rate_gbps = 100;
  CHECK(SimulatedFabric::judge(results).hosts() == HostNames{"node1"});
  CHECK(tells(SimulatedFabric::judge(results), "came up at 100 Gbit/s, not 400"));
  fleet.line_rate_gbps = 0;
  CHECK(fleet.judge().status == Status::not_measured);
}

TEST_CASE("a uniformly slow fleet fails by its line rate, with large messages only") {
  SimulatedFabric fleet(6, 1);
  fleet.healthy_rate = 23e9;
  CHECK((fleet.judge().status == Status::fail && fleet.judge().hosts().empty()));
  fleet.pair_bytes = 128 << 20;
  CHECK((fleet.judge().status == Status::pass && tells(fleet.judge(), "held to no line rate")));
}

TEST_CASE("what was not tested keeps the fabric from passing") {
  CHECK(tells(SimulatedFabric({2, 2, 3}).judge(), "some ranks of node2 have no partner"));
  CHECK(SimulatedFabric({2, 2, 3}).judge().status == Status::not_measured);
  CHECK(SimulatedFabric({3, 2, 3}).judge().status == Status::pass);

  SimulatedFabric fleet(6, 1);
  fleet.adapter_shares = {{2, 0.5}};
  Results results = fleet.measure(1);
  std::erase_if(results.fabric[0].pairs, [](const PairTest& pair) { return pair.cross_check; });
  CHECK(SimulatedFabric::judge(results).status == Status::not_measured);
  fleet.pair_bytes = 1024;
  CHECK(fleet.judge().status == Status::not_measured);
}

TEST_CASE("slow hosts that never met each other are not drained, unless a port came up slow") {
  SimulatedFabric fleet(16, 1);
  fleet.adapter_shares = {{2, 0.5}, {11, 0.5}};
  Results results = fleet.measure(1);
  CHECK(drain_advice(testing::judge_run(results)).exclude == "node[2,11]");
  // Version 0.1.0 did not pair the suspects.
  REQUIRE(std::erase_if(results.fabric[0].pairs, [](const PairTest& pair) {
            return std::ranges::is_permutation(pair.ranks, std::array{2, 11});
          }) > 0);
  const Verdict verdict = testing::judge_run(results);
  CHECK(verdict.outcome == Outcome::fail);
  CHECK(drain_advice(verdict).exclude.empty());
  CHECK(SimulatedFabric::judge(results).hosts() == HostNames{"node11", "node2"});
  results.fabric[0].adapters[2].rate_gbps = 200;
  CHECK(drain_advice(testing::judge_run(results)).exclude == "node2");
}

TEST_CASE("trays with slow NVLink are not cleared by a retest among themselves") {
  const auto rack_of = [](const SimulatedFabric& trays, const std::string& day) {
    Results results = trays.measure(1);
    results.provenance = {.command = "accept", .start_time = day};
    for (Rank& rank : results.ranks) rank.nvlink_domain = "rack.1";
    FabricTest& test = results.fabric[0];
    test.nvlink_pairs = std::exchange(test.pairs, {});
    for (PairTest& pair : test.nvlink_pairs) pair.route = Route::nvlink;
    return results;
  };
  SimulatedFabric rack(12, 1);
  SimulatedFabric three_trays(3, 1);
  rack.adapter_shares = {{0, 0.5}, {1, 0.5}, {2, 0.5}};
  const auto failures_after_retest = [&] {
    const Verdict verdict = acceptance::judge(
        {.runs = {{"first.h5", rack_of(rack, "2025-01-01")}, {"retest.h5", rack_of(three_trays, "2025-01-02")}}}, {});
    return std::ranges::count_if(
        verdict.checks, [](const Check& check) { return check.id == "nvlink_domain" && check.status == Status::fail; });
  };
  CHECK(failures_after_retest() == 0);
  three_trays.adapter_shares = rack.adapter_shares;
  CHECK(failures_after_retest() > 0);
}

TEST_CASE("pairs that are slow only in company name no part, and so give a note") {
  SimulatedFabric fleet(16, 1);
  CHECK(testing::judge_run(fleet.measure(1)).notes.empty());
  fleet.screening_share = 0.6;
  CHECK((fleet.judge().status == Status::pass && fleet.judge().hosts().empty()));
  CHECK_THAT(testing::judge_run(fleet.measure(1)).notes.at(0), contains_text("slow while all ran at once"));
}

TEST_CASE("on CPUs only a gross fault counts, and its retests run one at a time") {
  SimulatedFabric fleet(8, 1);
  for (Rank& rank : fleet.ranks) rank.device = "cpu";
  fleet.adapter_shares = {{1, 0.2}, {2, 0.1}, {5, 0.1}};
  CHECK(fleet.judge().ranks() == std::vector{2, 5});
  FabricTest screened = fleet.measure(1).fabric[0];
  std::erase_if(screened.pairs, [](const PairTest& pair) { return pair.cross_check; });
  analysis::PairSchedule schedule(
      fleet.ranks, acceptance::fabric_limits(SimulatedFabric::criteria(), {.ranks = fleet.ranks}), false);
  for (int round = 0; round < 3; ++round) schedule.next(screened);
  const auto turns = schedule.next(screened).turns;
  CHECK(turns.size() >= 2);
  CHECK(std::ranges::all_of(turns, [](const auto& turn) { return turn.size() == 1; }));
}

TEST_CASE("a host is held to its GPUs' published floor") {
  CHECK(SimulatedFabric::judge(lone_h100_host(480)).status == Status::pass);
  CHECK(SimulatedFabric::judge(lone_h100_host(400)).status == Status::warn);
  CHECK(tells(SimulatedFabric::judge(lone_h100_host(230)), "inside node0 runs at half of its rate"));
  CHECK(SimulatedFabric(1, 8).judge().status == Status::not_applicable);
}

TEST_CASE("errors on the wire count, and congestion does not") {
  for (const auto& [name, status] :
       {std::pair{"link_downed", Status::fail}, {"symbol_error", Status::warn}, {"port_xmit_discards", Status::pass}}) {
    Results results = SimulatedFabric(4, 1).measure(1);
    results.fabric[0].counters = {{"node1", "mlx5_0:1", name, 5, 6}, {"node2", "mlx5_0:1", "link_downed", 7, 7}};
    const Check check = SimulatedFabric::judge(results);
    CHECK((check.status == status && check.hosts() == (status == Status::pass ? HostNames{} : HostNames{"node1"})));
  }
}

TEST_CASE("a sweep's table names its slowest host, whose name stays text") {
  Results results = SimulatedFabric(3, 2).measure(1);
  results.ranks[2].host = results.ranks[3].host = "slow\x1b[2J";
  results.fabric[0].sweeps[0].cells[3].seconds = 1;
  const std::string table = render::fabric_tables(results.fabric[0], results.ranks);
  CHECK(table.find("  8589934592    2147483648     20     31300.0   274.44   274.44       0     8.59  slow") !=
        std::string::npos);
  CHECK(table.find('\x1b') == std::string::npos);
}

TEST_CASE("in simulated fleets the faults are found, and no healthy part is accused") {
  for (const auto& [gpus, fleets] : {std::pair{512, 100}, {4096, 10}}) {
    CAPTURE(gpus);
    for (const testing::Tally& tally : {testing::simulate_fleets(gpus, fleets, testing::one_adapter_at(0.5)),
                                        testing::simulate_fleets(gpus, fleets, testing::three_faults)}) {
      CHECK((tally.all_found == fleets && tally.failed == fleets && tally.accused_healthy == 0));
    }
    CHECK(testing::simulate_fleets(gpus, fleets, testing::one_adapter_at(1)).accused_healthy == 0);
  }
}
