#include "tests/reporting/judging.hpp"
#include "tests/support/example_telemetry.hpp"

namespace gpuaccept::testing {
namespace {

/// An acceptance of hosts of eight, from `first_host` on. Later days come later.
Results acceptance_of(int first_host, int hosts, int day, int steps = 200) {
  Results results = with_healthy_telemetry(example_results({.ranks = 8 * hosts, .steps = steps}));
  results.provenance.command = "accept";
  results.provenance.start_time = "2025-01-0" + std::to_string(day);
  for (std::size_t rank = 0; rank < results.ranks.size(); ++rank) {
    results.ranks[rank].host = "node" + std::to_string(first_host + rank / 8);
    results.ranks[rank].gpu_uuid = results.ranks[rank].host + "-" + std::to_string(rank % 8);
    if (rank % 8 == 0)
      results.inventory.hosts.push_back(
          {.host = results.ranks[rank].host, .rdma_ports = {{"mlx5_0:1", true, true, 400}}});
    results.inventory.hosts.back().gpus.push_back(
        {.uuid = results.ranks[rank].gpu_uuid, .ecc = "on", .in_job = 1, .pcie_width = 16});
    results.probes.memory_tests.push_back({static_cast<int>(rank), 1024});
  }
  const std::vector<int>& all = results.training[0].ranks;
  for (const char* subject : {"fingerprint", "weights", "fingerprint"}) {
    const std::string test = subject == probe::weights ? results.training[0].name : "work";
    results.probes.digests.push_back(
        {subject, test, 0, all, std::vector<std::string>(all.size()), std::vector<std::uint64_t>(all.size(), 7)});
  }
  return results;
}

void overheat(Results& results, int rank) { results.telemetry[rank].samples[200].temperature_c = 90; }

void slow_down_alone(Results& results, int first_rank, int ranks, float factor) {
  TrainingTest& test = results.training[0];
  std::fill_n(&test.solo_step_seconds[first_rank * test.solo_steps()], ranks * test.solo_steps(), 0.03125F * factor);
  ProbeRound again{.probe = "solo_step",
                   .test = test.name,
                   .recheck = 1,
                   .work = 64,
                   .ranks = test.ranks,
                   .seconds = test.solo_step_seconds};
  again.peers.assign(test.ranks.size(), -1);
  results.probes.rounds.push_back(again);
}

Verdict judge_both(const Results& first, const Results& retest) {
  return acceptance::judge({.runs = {{"retest.h5", retest}, {"first.h5", first}}}, {});
}

std::vector<std::string> hosts_failing(const Verdict& verdict, const std::string& id) {
  std::vector<std::string> hosts;
  for (const Check& check : verdict.checks) {
    if (check.id != id || check.status != Status::fail) continue;
    std::ranges::copy(check.hosts(), std::back_inserter(hosts));
    if (check.hosts().empty()) hosts.emplace_back("all");
  }
  return hosts;
}

using Hosts = std::vector<std::string>;

TEST_CASE("a retest replaces a failure on the hosts that it covered, and on no others") {
  Results first = acceptance_of(0, 4, 1);
  overheat(first, 9);
  overheat(first, 25);
  const Verdict verdict = judge_both(first, acceptance_of(1, 1, 2));
  CHECK(hosts_failing(verdict, "temperature") == Hosts{"node3"});
  REQUIRE(verdict.replacements.size() == 1);
  CHECK((verdict.replacements[0].replaced && verdict.replacements[0].hosts == Hosts{"node1"}));
  CHECK(hosts_failing(judge_both(first, acceptance_of(1, 3, 2)), "temperature").empty());
  CHECK(drain_advice(verdict).commands ==
        Hosts{"scontrol update nodename=node3 state=drain reason='gpuaccept: temperature'"});
}

TEST_CASE("a retest that proves less replaces nothing") {
  Results first = acceptance_of(0, 4, 2);
  overheat(first, 9);
  Results retest = acceptance_of(1, 1, 3);
  SECTION("it came before") { retest.provenance.start_time = "2025-01-01"; }
  SECTION("it is brief") { retest = acceptance_of(1, 1, 3, 20); }
  SECTION("it read no sensor") { retest.telemetry.clear(); }
  SECTION("it did not finish") { retest.complete = false; }
  SECTION("it is a drill") { retest.events.push_back({.kind = EventKind::drill}); }
  SECTION("it is tiny") { retest.training[0].workload.size = "tiny"; }
  SECTION("it left a GPU out") { retest.ranks.back().host = "node2"; }
  SECTION("it is a lighter load") { retest.training[0].workload.batch_size_per_gpu = 1; }
  SECTION("it drove another GPU in that one's place") {
    retest.ranks[1].gpu_uuid = "spare";
    retest.inventory.hosts[0].gpus.push_back({.uuid = "spare"});
  }
  SECTION("it is hot again") { overheat(retest, 1); }
  const Verdict verdict = judge_both(first, retest);
  // An earlier file is itself the one that is retested.
  CHECK(hosts_failing(verdict, "temperature") == Hosts{"node1"});
}

TEST_CASE("a failure across hosts stands until it is rerun across them") {
  Results first = acceptance_of(0, 4, 1);
  for (float& seconds : first.training[0].step_seconds) seconds *= 2;
  CHECK(hosts_failing(judge_both(first, acceptance_of(1, 3, 2)), "scaling_efficiency") == Hosts{"all"});
  CHECK(hosts_failing(judge_both(first, acceptance_of(0, 4, 2)), "scaling_efficiency").empty());
  CHECK(hosts_failing(judge_both(first, acceptance_of(0, 5, 2)), "scaling_efficiency") == Hosts{"all"});
}

TEST_CASE("a host that is still slow throughout does not pass for lack of peers") {
  Results first = acceptance_of(0, 4, 1);
  slow_down_alone(first, 8, 8, 1.3F);
  REQUIRE(hosts_failing(judge_run(first), "straggler") == Hosts{"node1"});
  Results retest = acceptance_of(1, 1, 2);
  CHECK(hosts_failing(judge_both(first, retest), "straggler").empty());
  slow_down_alone(retest, 0, 8, 1.3F);
  REQUIRE(status_of(judge_run(retest), "straggler") == "pass");
  CHECK(hosts_failing(judge_both(first, retest), "straggler") == Hosts{"node1"});
}

TEST_CASE("a retested host's inventory is held to the rest of the fleet, and counted with it") {
  Results first = acceptance_of(0, 4, 1);
  first.inventory.expected_gpus = 32;
  first.inventory.hosts[1].rdma_ports[0].active = false;
  Results retest = acceptance_of(1, 1, 2);
  CHECK(judge_both(first, retest).outcome != Outcome::fail);
  retest.inventory.hosts[0].rdma_ports[0].active = false;
  CHECK(hosts_failing(judge_both(first, retest), "inventory") == Hosts{"node1"});
}

TEST_CASE("wrong results are not cleared by a host that only agrees with itself") {
  Results first = acceptance_of(0, 4, 1);
  Results retest = acceptance_of(1, 1, 2);
  SECTION("its fingerprints are still unlike the fleet's") {
    for (const std::size_t round : {0, 2}) std::fill_n(&first.probes.digests[round].values[8], 8, 9);
    REQUIRE(hosts_failing(judge_both(first, retest), "integrity") == Hosts{"node1"});  // it stays with the boards
    for (Rank& rank : retest.ranks) rank.gpu_uuid += "-new";
    REQUIRE(hosts_failing(judge_both(first, retest), "integrity").empty());
    for (const std::size_t round : {0, 2}) retest.probes.digests[round].values.assign(8, 9);
  }
  SECTION("its weights diverged across hosts") { first.probes.digests[1].values[9] = 9; }
  SECTION("the retest only ran collectives") {
    first.probes.memory_tests[9].wrong_words = 1;
    retest.provenance.command = "collectives";
  }
  CHECK(hosts_failing(judge_both(first, retest), "integrity") == Hosts{"node1"});
}

TEST_CASE("heat is cleared only by a load that lasts longer than it took to appear") {
  Results first = acceptance_of(0, 4, 1);
  first.telemetry[9].samples.back().temperature_c = 90;
  CHECK(hosts_failing(judge_both(first, acceptance_of(1, 1, 2, 150)), "temperature") == Hosts{"node1"});
  CHECK(hosts_failing(judge_both(first, acceptance_of(1, 1, 2, 210)), "temperature").empty());
}

TEST_CASE("a host may be swapped, but another cluster under the same names is no retest") {
  Results first = acceptance_of(0, 4, 1);
  overheat(first, 9);
  for (const int hosts : {1, 3}) {
    Results retest = acceptance_of(1, hosts, 2);
    for (Rank& rank : retest.ranks) rank.gpu_uuid += "-other";
    CHECK(hosts_failing(judge_both(first, retest), "temperature").empty() == (hosts == 1));
  }
}

TEST_CASE("a soak that died is replaced only by one as long") {
  Results first = acceptance_of(0, 2, 1);
  first.plan.tests = {{"resnet50-16", "resnet50 on 2 nodes", "", 7200}};
  first.events.push_back({EventKind::hang, 9, "node1"});
  Results retest = acceptance_of(0, 2, 2);
  retest.plan = first.plan;
  CHECK(hosts_failing(judge_both(first, retest), "completion").empty());
  retest.plan.tests[0].seconds = 660;
  CHECK(hosts_failing(judge_both(first, retest), "completion") == Hosts{"node1"});
}

TEST_CASE("a failure that hid a gap leaves the gap behind") {
  Results first = acceptance_of(0, 4, 1);
  overheat(first, 9);
  first.telemetry[30].problem = "NVML stopped answering";
  const Verdict verdict = judge_both(first, acceptance_of(1, 1, 2));
  CHECK(hosts_failing(verdict, "temperature").empty());
  CHECK(std::ranges::count(verdict.not_checked, "temperature") == 1);
}

TEST_CASE("of groups that train at once, the slow one is named") {
  Results results = acceptance_of(0, 4, 1);
  TrainingTest& test = results.training[0];
  test.groups = 4;
  CHECK(status_of(judge_run(results), "slow_group") == "pass");
  for (std::size_t repeat = 0; repeat < 3; ++repeat) {
    CHECK(hosts_failing(judge_run(results), "slow_group").empty());
    std::fill_n(&test.step_seconds[step_index(test, repeat, 16, 0)], 8 * test.steps(), 0.036F);
  }
  CHECK(hosts_failing(judge_run(results), "slow_group") == Hosts{"node2"});
  CHECK(hosts_failing(judge_run(results), "scaling_efficiency") == Hosts{"node2"});
}

}  // namespace
}  // namespace gpuaccept::testing
