// How the judge takes what a checked test found, together with retests, waivers and second faults.
#include "reporting/rules/wrong_steps.hpp"

#include <cmath>
#include <numeric>

#include "reporting/criteria/hardware.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/verdict/judge.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/simulated_site.hpp"

namespace gpuaccept::testing {
namespace {

/// Makes the run's last test, which is that of all its ranks, a checked one.
TrainingTest& make_checked(Results& results, std::int64_t steps = 30'000) {
  TrainingTest& test = results.training.back();
  test.workload.checked = true;
  test.checked_ranks.assign(test.ranks.size(), {.checked_steps = steps});
  return test;
}

void add_wrong_step(TrainingTest& test, int rank, StepFault fault) {
  test.wrong_steps.push_back({.rank = rank, .fault = fault, .step = 412, .seed = 400, .batch = 12});
  if (is_of_gradients(fault)) ++test.checked_ranks.at(rank).wrong_steps;
}

/// A checked test whose steps took this share of the usual time.
TrainingTest& make_timed(Results& results, double share = 1) {
  TrainingTest& test = make_checked(results);
  for (std::size_t row = 0; row < test.repeat_end_seconds.size(); ++row) {
    const double start = test.repeat_start_seconds[row];
    const double end = test.repeat_end_seconds[row] = std::lerp(start, test.repeat_end_seconds[row], share);
    const auto repeat = static_cast<int>(row / test.ranks.size());
    if (row % test.ranks.size() == 0) test.windows.push_back({repeat, 0, test.steps_run[repeat], start, end});
  }
  return test;
}

std::string outcome_at(const Site& site, const acceptance::Criteria& criteria = {}) {
  const Verdict verdict = acceptance::judge(site.evidence, criteria);
  return std::string(name_of(verdict.outcome)) + ": " + summary_of(verdict);
}

Coverage coverage_at(const Site& site) { return acceptance::judge(site.evidence, {}).coverage.value_or(Coverage{}); }

TEST_CASE("a wrong step stays with its board, and a new board counts only its own checked steps") {
  Site site(4);
  add_wrong_step(make_checked(site.submit(site.hosts())), 9, GENERATE(StepFault::minority, StepFault::state));
  CHECK(outcome_at(site) == "FAIL: 3 of 4 nodes accepted; 1 rejected (n1)");
  CHECK(coverage_at(site).checked_steps_per_gpu == 30'000);
  CHECK(1 / coverage_at(site).ruled_out_fault_rate().value_or(1) == Approx(10'014.7).margin(0.1));
  make_checked(site.submit(site.hosts()));
  CHECK(outcome_at(site) == "FAIL: 3 of 4 nodes accepted; 1 rejected (n1)");
  CHECK(coverage_at(site).checked_steps_per_gpu == 60'000);

  site.boards["n1"][1] = "NEW";
  site.submit(site.hosts());
  CHECK_THAT(outcome_at(site), contains_text("3 of 4 nodes accepted"));
  make_checked(site.submit(site.hosts()), 20'000);
  CHECK(outcome_at(site) == "PASS: 4 of 4 nodes accepted");
  CHECK(coverage_at(site).checked_steps_per_gpu == 20'000);
}

TEST_CASE("wrong steps on every GPU drain nobody, and hide no changed state") {
  Site site(3);
  TrainingTest& test = make_checked(site.submit(site.hosts()));
  for (const int rank : test.ranks) add_wrong_step(test, rank, StepFault::unrepeated);
  CHECK(outcome_at(site) == "INCOMPLETE: 0 of 3 nodes accepted; 3 untested (n[0-2])");
  add_wrong_step(test, 0, StepFault::state);
  CHECK(outcome_at(site) == "FAIL: 0 of 3 nodes accepted; 1 rejected (n0); 2 untested (n[1-2])");
}

TEST_CASE("a state that changes on every GPU drains nobody") {
  Site site(3);
  TrainingTest& test = make_checked(site.submit(site.hosts()));
  for (const int rank : test.ranks) add_wrong_step(test, rank, StepFault::state);
  CHECK(outcome_at(site) == "INCOMPLETE: 0 of 3 nodes accepted; 3 untested (n[0-2])");
}

TEST_CASE("wrong steps that no GPU is blamed for are cleared only by as much checked training") {
  Site site(3);
  TrainingTest& test = make_timed(site.submit(site.hosts()));
  const StepFault fault = GENERATE(StepFault::unrepeated, StepFault::tied);
  for (const int rank : test.ranks) add_wrong_step(test, rank, fault);
  site.submit(site.hosts());
  CHECK_THAT(outcome_at(site), contains_text("0 of 3 nodes accepted"));
  make_timed(site.submit(site.hosts()), 0.5);
  CHECK(acceptance::judge(site.evidence, {}).nodes.at(0).checks.contains("integrity"));
  make_timed(site.submit(site.hosts()));
  CHECK(outcome_at(site) == "PASS: 3 of 3 nodes accepted");
}

TEST_CASE("wrong steps on every GPU outlast their attempt") {
  Site site(3);
  Results stopped = site.measure(site.hosts());
  TrainingTest& test = make_timed(stopped);
  for (const int rank : test.ranks) add_wrong_step(test, rank, StepFault::unrepeated);
  stopped.complete = false;
  stopped.events.push_back({.kind = EventKind::stopped_by_signal});
  Results resumed = site.measure(site.hosts());
  resumed.earlier_attempts = {stopped};
  site.evidence.add({"run.h5", resumed});
  CHECK(outcome_at(site) == "INCOMPLETE: 0 of 3 nodes accepted; 3 untested (n[0-2])");
}

TEST_CASE("a bad sender in a sharded test hides no GPU that was wrong by itself") {
  Site site(4);
  TrainingTest& test = make_checked(site.submit(site.hosts()));
  test.workload.shard = "full";
  for (const int rank : test.ranks) {
    test.wrong_steps.push_back({.rank = rank, .fault = StepFault::tied, .step = 5000});
    test.wrong_collectives.push_back({rank, Collective::all_gather, 5000, 17});
  }
  CHECK(outcome_at(site) == "FAIL: 3 of 4 nodes accepted; 1 rejected (n2)");
  add_wrong_step(test, 1, StepFault::unrepeated);
  CHECK(outcome_at(site) == "FAIL: 2 of 4 nodes accepted; 1 rejected (n2); 1 untested (n0)");
}

TEST_CASE("a whole host of wrong GPUs is rejected") {
  Site site(3);
  TrainingTest& test = make_checked(site.submit(site.hosts()));
  for (int rank = 8; rank < 16; ++rank) add_wrong_step(test, rank, StepFault::minority);
  CHECK(outcome_at(site) == "FAIL: 2 of 3 nodes accepted; 1 rejected (n1)");
}

TEST_CASE("a wrong sum with no known source drains nobody, and only checked training clears it") {
  Site site(3);
  TrainingTest& test = make_checked(site.submit(site.hosts()));
  add_wrong_step(test, 3, GENERATE(StepFault::sum, StepFault::gather));
  CHECK(outcome_at(site) == "FAIL: 0 of 3 nodes accepted; 3 untested (n[0-2])");
  site.submit(site.hosts());
  CHECK(outcome_at(site) == "FAIL: 0 of 3 nodes accepted; 3 untested (n[0-2])");
  make_checked(site.submit(site.hosts()));
  CHECK(outcome_at(site) == "PASS: 3 of 3 nodes accepted");
}

TEST_CASE("known values name the sender that spoilt the sums, beside a GPU that computes wrongly") {
  Site site(4);
  TrainingTest& test = make_checked(site.submit(site.hosts()));
  for (const int rank : test.ranks) {
    add_wrong_step(test, rank, StepFault::sum);
    test.wrong_collectives.push_back({rank, Collective::all_reduce, 500, -1});
    test.wrong_collectives.push_back({rank, Collective::all_gather, 500, 17});
  }
  CHECK(outcome_at(site) == "FAIL: 3 of 4 nodes accepted; 1 rejected (n2)");
  add_wrong_step(test, 1, StepFault::minority);
  CHECK(outcome_at(site) == "FAIL: 2 of 4 nodes accepted; 2 rejected (n[0,2])");
}

TEST_CASE("a rank that alone gathers a wrong block is named, and its sender is not") {
  Site site(3);
  site.submit(site.hosts()).training.back().wrong_collectives.push_back({9, Collective::all_gather, 100, 23});
  CHECK(outcome_at(site) == "FAIL: 2 of 3 nodes accepted; 1 rejected (n1)");
}

/// Makes a test one of 128 experts, which as many of its ranks share as can.
TrainingTest& make_experts(TrainingTest& test, const std::string& precision = "bf16") {
  test.workload = acceptance::with_defaults({.model = "qwen3-30b", .precision = precision, .batch_size_per_gpu = 1});
  test.expert_ranks = std::gcd(test.world_size(), 128);
  return test;
}

bool has_integrity_failure(const Site& site) {
  return std::ranges::any_of(acceptance::judge(site.evidence, {}).parts, [](const PartResult& row) {
    return row.id == "integrity" && row.status == Status::fail && !row.replaced;
  });
}

TEST_CASE("the printed retest of wrong values among experts divides them among hosts again") {
  Site site(4);
  make_experts(site.submit(site.hosts()).training.back())
      .wrong_collectives.push_back({9, Collective::all_gather, 1, 23});
  const std::vector<RetestJob> retests = acceptance::judge(site.evidence, {}).retests;
  REQUIRE(retests.size() == 1);
  make_experts(site.submit(retests[0].hosts).training.back());
  CHECK_FALSE(has_integrity_failure(site));
}

TEST_CASE("wrong values among experts are not cleared by another workload's experts between hosts") {
  Site site(4);
  make_experts(site.submit(site.hosts()).training.back(), "fp8").loss[5] = NAN;
  Results& retest = site.submit(site.hosts());
  make_experts(retest.training.front(), "fp8");  // on each host by itself
  make_experts(retest.training.back(), "bf16");
  CHECK(has_integrity_failure(site));
  make_experts(site.submit(site.hosts()).training.back(), "fp8");
  CHECK_FALSE(has_integrity_failure(site));
}

TEST_CASE("experts that cross hosts in a later group only must cross them in the retest") {
  Site site(4);
  Results& results = site.submit(site.hosts());
  TrainingTest& test = make_experts(results.training.back());
  test.expert_ranks = 4;
  CHECK(acceptance::measurements_in(results, test).size() == 1);
  test.ranks.erase(test.ranks.begin(), test.ranks.begin() + 2);  // the first host has six GPUs
  CHECK(acceptance::measurements_in(results, test).size() == 2);
}

TEST_CASE("a NaN that came late is not cleared by a brief retest") {
  Site site(3);
  TrainingTest& test = make_timed(site.submit(site.hosts()));
  test.loss.back() = NAN;
  make_timed(site.submit(site.hosts()), 0.1);
  CHECK(has_integrity_failure(site));
  make_timed(site.submit(site.hosts()));
  CHECK_FALSE(has_integrity_failure(site));
}

TEST_CASE("a waiver of a wrong step covers no changed state") {
  Site site(3);
  TrainingTest& test = make_checked(site.submit(site.hosts()));
  add_wrong_step(test, 0, StepFault::minority);
  const acceptance::Criteria waived{
      .waivers = acceptance::read_waivers(
          "[[waiver]]\ncheck = 'integrity'\nfault = 'wrong.step'\nserial = 'B1'\nreason = 'r'", "w", {"integrity"})};
  CHECK_THAT(outcome_at(site, waived), contains_text("WARN: "));
  add_wrong_step(test, 0, StepFault::state);
  CHECK_THAT(outcome_at(site, waived), contains_text("FAIL: "));
}

TEST_CASE("a checked test that compared nothing on a GPU does not accept its node") {
  Site site(3);
  make_checked(site.submit(site.hosts())).checked_ranks.at(20).checked_steps = 0;
  CHECK(outcome_at(site) == "INCOMPLETE: 2 of 3 nodes accepted; 1 untested (n2)");
}

}  // namespace
}  // namespace gpuaccept::testing
