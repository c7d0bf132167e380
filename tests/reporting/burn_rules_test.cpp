#include "tests/reporting/judging.hpp"
#include "tests/support/example_telemetry.hpp"

namespace gpuaccept::testing {
namespace {

/// A sound acceptance of hosts of eight, which burned from its 20th second on. Later days come later.
Results burned(int first_host, int hosts, int day, double seconds = 30) {
  Results results = with_healthy_telemetry(example_results({.ranks = 8 * hosts}));
  results.provenance.command = "accept";
  results.provenance.start_time = "2025-01-0" + std::to_string(day);
  results.plan.tests = {{results.training[0].name}};
  Burn burn{1, seconds, {{seconds, 20, 20 + seconds, false, true}}};
  for (int rank = 0; rank < 8 * hosts; ++rank) {
    Rank& own = results.ranks[rank];
    own.host = "node" + std::to_string(first_host + rank / 8);
    own.gpu_uuid = own.host + "-" + std::to_string(rank % 8);
    if (rank % 8 == 0) results.inventory.hosts.push_back({.host = own.host});
    results.inventory.hosts.back().gpus.push_back({.uuid = own.gpu_uuid, .ecc = "on", .in_job = 1, .pcie_width = 16});
    results.inventory.hosts.back().gpus.back().power_limit_w = 700;
    for (GpuSample& sample : results.telemetry[rank].samples)
      sample.power_w = sample.start_seconds >= 21 && sample.start_seconds <= 20 + seconds ? 686 : 100;
    for (const char* format : {"fp64", "bf16"})
      burn.products.push_back({.rank = rank, .format = format, .products = 400, .exact = 100, .compared = 300});
    burn.traffic.push_back({rank, 1 << 30, 8, 0, 1 << 30, 0, 1 << 30, 0});
  }
  if (seconds > 0) results.probes.burn = burn;
  return results;
}

ProductTally& fp64_of(Results& results, int rank) { return results.probes.burn.products[2 * std::size_t(rank)]; }
ProductTally& bf16_of(Results& results, int rank) { return results.probes.burn.products[2 * std::size_t(rank) + 1]; }

Verdict judge_with_retest(const Results& first, const Results& retest) {
  return acceptance::judge({.runs = {{"first.h5", first}, {"retest.h5", retest}}}, {});
}

using HostNames = std::vector<std::string>;

HostNames rejected_in(const Verdict& verdict) {
  HostNames hosts;
  for (const Node& node : verdict.nodes) {
    if (node.status == Node::Status::rejected) hosts.push_back(node.name);
  }
  return hosts;
}

/// Those that a standing row of the check holds back, with this status.
HostNames held_back_by(const Verdict& verdict, const std::string& id, Status status, const std::string& phrase = "") {
  std::set<std::string> hosts;
  for (const PartResult& row : verdict.parts) {
    const bool holds_back = row.status == status && !row.replaced && (status == Status::fail || row.required);
    if (row.id == id && holds_back && row.detail.find(phrase) != std::string::npos)
      hosts.insert(row.hosts.begin(), row.hosts.end());
  }
  return {hosts.begin(), hosts.end()};
}

TEST_CASE("a fault of the burn that all GPUs share drains nobody, and hides no other") {
  Results results = burned(0, 3, 1);
  CHECK(status_of(judge_run(results), "burn") == "pass");
  for (int rank = 0; rank < 24; ++rank) fp64_of(results, rank).unrepeated = 5;
  CHECK(status_of(judge_run(results), "burn") == "not_measured");
  CHECK(rejected_in(judge_run(results)).empty());

  fp64_of(results, 9).wrong_exact = 1;
  CHECK(rejected_in(judge_run(results)) == HostNames{"node1"});

  for (int rank = 0; rank < 23; ++rank) fp64_of(results, rank).wrong_exact = 100;
  CHECK(status_of(judge_run(results), "burn") == "fail");
  CHECK(rejected_in(judge_run(results)).empty());

  bf16_of(results, 17).outvoted = 12;
  CHECK(rejected_in(judge_run(results)) == HostNames{"node2"});
  CHECK(rejected_in(judge_run(results, with_policy("burn.shared_fault_share = 2"))).size() == 3);
}

TEST_CASE("GPUs that miss the exact answer cannot outvote the sound ones") {
  Results results = burned(0, 3, 1);
  for (int rank = 0; rank < 24; ++rank)
    (rank < 16 ? bf16_of(results, rank).wrong_exact : bf16_of(results, rank).outvoted) = 100;
  CHECK(rejected_in(judge_run(results)) == HostNames{"node0", "node1"});
}

TEST_CASE("a tie in the burn or in a GEMM probe fails and drains nobody, unless an exact answer settles it") {
  Results results = burned(0, 2, 1);
  for (int rank = 0; rank < 16; ++rank) {
    bf16_of(results, rank).disputed = 300;
    results.probes.products.push_back({.rank = rank, .format = "bf16", .products = 2, .compared = 2, .disputed = 2});
  }
  Verdict verdict = judge_run(results);
  CHECK(rejected_in(verdict).empty());
  for (const char* id : {"burn", "integrity"}) CHECK(held_back_by(verdict, id, Status::fail).size() == 2);

  for (int rank = 8; rank < 16; ++rank) bf16_of(results, rank).wrong_exact = 100;
  verdict = judge_run(results);
  CHECK(held_back_by(verdict, "burn", Status::fail) == HostNames{"node1"});
  CHECK(held_back_by(verdict, "integrity", Status::fail).empty());
}

TEST_CASE("wrong sums drain a host only if no other host got them") {
  Results results = burned(0, 3, 1);
  results.probes.burn.traffic[9].wrong_summed_words = 1;
  CHECK(rejected_in(judge_run(results)) == HostNames{"node1"});
  results.probes.burn.traffic[17].wrong_summed_words = 1;
  CHECK(rejected_in(judge_run(results)).empty());
  CHECK(held_back_by(judge_run(results), "burn", Status::fail) == HostNames{"node1", "node2"});

  results.probes.burn.traffic[0].wrong_memory_words = 1;
  CHECK(rejected_in(judge_run(results)) == HostNames{"node0"});
  CHECK(held_back_by(judge_run(results), "burn", Status::not_measured) == HostNames{"node1", "node2"});
}

TEST_CASE("a wrong product or memory word stays with its board, and the new board owes the whole burn") {
  for (const bool in_memory : {false, true}) {
    Results first = burned(0, 4, 1);
    (in_memory ? first.probes.burn.traffic[9].wrong_memory_words : fp64_of(first, 9).wrong_exact) = 1;
    CHECK(rejected_in(judge_with_retest(first, burned(1, 2, 2))) == HostNames{"node1"});

    const auto with_new_board = [&](double seconds) {
      Results retest = burned(1, 2, 2, seconds);
      retest.ranks[1].pci_address = first.ranks[9].pci_address = "0000:11:00.0";
      retest.ranks[1].gpu_uuid = retest.inventory.hosts[0].gpus[1].uuid = "new";
      return judge_with_retest(first, retest);
    };
    CHECK(rejected_in(with_new_board(0)) == HostNames{"node1"});
    CHECK(rejected_in(with_new_board(20)).empty());
    CHECK(held_back_by(with_new_board(20), "plan", Status::not_measured, "30 s burn") == HostNames{"node1"});
    CHECK(rejected_in(with_new_board(30)).empty());
    CHECK(held_back_by(with_new_board(30), "plan", Status::not_measured, "burn").empty());
  }
}

TEST_CASE("a late node owes the burn, and nodes that were never meant to burn do not") {
  const auto owing = [](double first_seconds, double late_seconds) {
    return held_back_by(judge_with_retest(burned(0, 3, 1, first_seconds), burned(2, 2, 2, late_seconds)), "plan",
                        Status::not_measured, "burn");
  };
  CHECK(owing(30, 0) == HostNames{"node3"});
  CHECK(owing(30, 20) == HostNames{"node3"});
  CHECK(owing(30, 30).empty());
  CHECK(owing(0, 30).empty());
}

TEST_CASE("heat or a wrong copy that the burn brought out is cleared only by as much of a burn") {
  for (const bool by_heat : {false, true}) {
    Results first = burned(0, 3, 1);
    if (by_heat) first.telemetry[9].samples[450].temperature_c = 90;
    if (!by_heat) first.probes.burn.traffic[9].wrong_copied_words = 1;
    CHECK(rejected_in(judge_with_retest(first, burned(1, 1, 2, 0))) == HostNames{"node1"});
    CHECK(rejected_in(judge_with_retest(first, burned(1, 1, 2, 10))) == HostNames{"node1"});
    CHECK(rejected_in(judge_with_retest(first, burned(1, 1, 2, 30))).empty());
  }
}

TEST_CASE("a burn that was cut short, or that multiplied nothing, accepts no node") {
  Results results = burned(0, 2, 1);
  results.probes.burn.planned_turns = 2;
  CHECK(held_back_by(judge_run(results), "burn", Status::not_measured).size() == 2);
  results = burned(0, 2, 1);
  fp64_of(results, 9) = {.rank = 9, .format = "fp64", .refusal = "not supported"};
  CHECK(held_back_by(judge_run(results), "burn_formats", Status::not_measured) == HostNames{"node1"});
  bf16_of(results, 9) = {.rank = 9, .format = "bf16"};
  CHECK(held_back_by(judge_run(results), "burn", Status::not_measured) == HostNames{"node1"});
}

TEST_CASE("the verdict gives the burn's power as a share of the limit, and says when that is under 90%") {
  Results results = burned(0, 1, 1);
  CHECK(check_named(judge_run(results), "burn_power").value.value_or(0) == Approx(0.98));
  check_sides("burn_power", {{630, "pass"}, {629, "not_measured"}}, [&](double watts) {
    for (GpuSample& sample : results.telemetry[3].samples) sample.power_w = static_cast<float>(watts);
    return judge_run(results);
  });
  const Check check = check_named(judge_run(results), "burn_power");
  CHECK(check.detail.starts_with("the burn fell short of 90% of the power limit on 1 of 8 GPUs; node0, GPU 3,"));
  CHECK_FALSE(check.required);
}

}  // namespace
}  // namespace gpuaccept::testing
