#include <cmath>
#include <random>

#include "tests/reporting/judging.hpp"

namespace gpuaccept::testing {
namespace {

using Hosts = std::vector<std::string>;

Results ended_by(EventKind kind, int rank = -1) {
  Results results = example_results({.ranks = 16});
  results.complete = false;
  results.events.push_back({.kind = kind, .rank = rank, .message = "what happened"});
  return results;
}

/// The outcome by these rules alone, without those that the example has no measurements for.
Outcome outcome_where_measured(Verdict verdict) {
  const Verdict healthy = judge_run(example_results());
  std::erase_if(verdict.checks, [&](const Check& check) {
    return check.status == Status::not_measured && std::ranges::count(healthy.not_checked, check.id) > 0;
  });
  return acceptance::outcome_of(verdict.checks);
}

TEST_CASE("a failure outranks a missing requirement, which outranks a warning") {
  const Check fail{.status = Status::fail};
  const Check warn{.status = Status::warn};
  const Check missing{.status = Status::not_measured, .required = true};
  const Check optional{.status = Status::not_measured};
  const Check inapplicable{.status = Status::not_applicable, .required = true};
  CHECK(acceptance::outcome_of({missing, fail, warn}) == Outcome::fail);
  CHECK(acceptance::outcome_of({missing, warn}) == Outcome::incomplete);
  CHECK(acceptance::outcome_of({warn, missing}) == Outcome::incomplete);
  CHECK(acceptance::outcome_of({optional, warn}) == Outcome::warn);
  CHECK(acceptance::outcome_of({optional, inapplicable}) == Outcome::pass);
}

TEST_CASE("step times alone never accept a cluster") {
  const Verdict verdict = judge_run(example_results());
  CHECK(verdict.outcome == Outcome::incomplete);
  for (const char* id : {"utilization", "temperature", "hardware_errors", "integrity"}) {
    CHECK(status_of(verdict, id) == "not_measured");
  }
  CHECK(outcome_where_measured(verdict) == Outcome::pass);
}

TEST_CASE("no evidence is no pass") { CHECK(acceptance::judge({}, {}).outcome == Outcome::incomplete); }

TEST_CASE("ranks without a GPU, or sharing one, are named") {
  Results results = example_results({.ranks = 16});
  results.training.clear();
  results.complete = false;
  results.ranks[9] = {.host = "node1", .no_gpu_reason = "no CUDA-capable device is detected"};
  results.ranks[3].gpu_uuid = results.ranks[2].gpu_uuid;
  const Verdict verdict = judge_run(results);
  const Check check = check_named(verdict, "gpu_present");
  CHECK(check.status == Status::fail);
  CHECK(check.ranks() == std::vector{2, 3, 9});
  CHECK(check.hosts() == Hosts{"node0", "node1"});
  CHECK_THAT(check.detail, contains_text("no CUDA-capable device"));
  CHECK(status_of(verdict, "completion") == "not_measured");
}

TEST_CASE("a UUID tells GPUs apart, and a PCI address does where there is none") {
  Results results = example_results();
  for (Rank& rank : results.ranks) rank.pci_address = "0000:18:00.0";  // MIG slices of one GPU
  CHECK(status_of(judge_run(results), "gpu_present") == "pass");
  for (Rank& rank : results.ranks) rank.gpu_uuid.clear();
  CHECK(status_of(judge_run(results), "gpu_present") == "fail");
  for (Rank& rank : results.ranks) rank.pci_address.clear();
  CHECK(status_of(judge_run(results), "gpu_present") == "not_measured");
}

TEST_CASE("a rank that dies or hangs fails completion by name") {
  for (const EventKind kind : {EventKind::rank_error, EventKind::hang}) {
    const Verdict verdict = judge_run(ended_by(kind, 11));
    const Check check = check_named(verdict, "completion");
    CHECK(check.status == Status::fail);
    CHECK(check.ranks() == std::vector{11});
    CHECK(check.hosts() == Hosts{"node1"});
    CHECK(status_of(verdict, "communication") == "not_measured");
  }
}

TEST_CASE("a clean stop is incomplete, and an unexplained one fails") {
  CHECK(judge_run(ended_by(EventKind::stopped_by_signal)).outcome == Outcome::incomplete);
  CHECK(status_of(judge_run(ended_by(EventKind::note)), "completion") == "fail");
}

TEST_CASE("a communication error fails, and one rank has no communication") {
  CHECK(status_of(judge_run(ended_by(EventKind::communication_error, 0)), "communication") == "fail");
  CHECK(status_of(judge_run(example_results({.ranks = 1})), "communication") == "not_applicable");
}

TEST_CASE("a loss that is not finite blames the rank that had it first") {
  Results results = example_results();
  TrainingTest& test = results.training[0];
  test.loss[step_index(test, 1, 5, 7)] = INFINITY;
  for (std::size_t rank = 0; rank < 8; ++rank) test.loss[step_index(test, 1, rank, 8)] = NAN;
  const Check check = check_named(judge_run(results), "integrity");
  CHECK(check.status == Status::fail);
  CHECK(check.ranks() == std::vector{5});

  test.expert_ranks = 4;  // any of which may have computed the bad value for rank 5's tokens
  CHECK(check_named(judge_run(results), "integrity").ranks() == std::vector{4, 5, 6, 7});

  test.steps_run[1] = 7;
  CHECK(status_of(judge_run(results), "integrity") == "not_measured");
}

TEST_CASE("one step without a time, anywhere, keeps a run from passing") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 50; ++trial) {
    Results results = example_results();
    auto& seconds = results.training[0].step_seconds;
    seconds[random() % seconds.size()] = trial % 2 == 0 ? never_run : 0;
    const Verdict verdict = judge_run(results);
    CHECK(outcome_where_measured(verdict) == Outcome::incomplete);
    CHECK(verdict.tests.at(0).samples_per_second == 16384);
  }
}

TEST_CASE("a run with nothing in it does not pass") {
  CHECK(outcome_where_measured(judge_run(example_results({.steps = 0}))) == Outcome::incomplete);
  CHECK(outcome_where_measured(judge_run(example_results({.repeats = 0}))) == Outcome::incomplete);
  Results results = example_results();
  results.ranks.push_back(
      {.host = "idle", .device = "cuda:0", .gpu_name = results.ranks[0].gpu_name, .gpu_uuid = "GPU-x"});
  CHECK(check_named(judge_run(results), "completion").detail == "only 8 of 9 ranks trained");
}

TEST_CASE("CPUs, drills, tiny models and mixed GPUs do not pass") {
  CHECK(outcome_where_measured(judge_run(example_results({.gpu_name = ""}))) == Outcome::incomplete);

  Results drill = example_results();
  drill.events.push_back({.kind = EventKind::drill, .message = "slow:rank=0,factor=1"});
  CHECK(outcome_where_measured(judge_run(drill)) == Outcome::incomplete);

  Results tiny = example_results();
  tiny.training[0].workload.size = "tiny";
  CHECK(outcome_where_measured(judge_run(tiny)) == Outcome::incomplete);
  CHECK(outcome_where_measured(judge_run(tiny, with_policy("run.allow_tiny_model = true"))) == Outcome::pass);

  Results mixed = example_results();
  mixed.ranks[6].gpu_name = "NVIDIA H100 PCIe";
  CHECK(outcome_where_measured(judge_run(mixed)) == Outcome::incomplete);
  CHECK(check_named(judge_run(mixed), "representative").ranks() == std::vector{6});
}

TEST_CASE("runs on the same hosts are repeats, and runs on others stay apart") {
  Results elsewhere = example_results({.step_seconds = 0.0625F});
  for (Rank& rank : elsewhere.ranks) rank.host = "other";
  const Verdict verdict =
      acceptance::judge({.runs = {{"a.h5", example_results()}, {"b.h5", elsewhere}, {"c.h5", example_results()}}}, {});
  REQUIRE(verdict.tests.size() == 2);
  CHECK(verdict.tests[0].repeats == 6);
  CHECK(verdict.tests[1].name == "resnet50-8#2");
  CHECK(verdict.tests[1].scaling_efficiency == 0.5);
}

TEST_CASE("a summary neither stands in for a run's missing test nor holds a run back") {
  const std::vector summaries{summary_of(8, 14000)};
  Results untrained = example_results();
  untrained.training.clear();
  const Verdict without =
      acceptance::judge({.runs = {{"a.h5", untrained}}, .summaries = summaries, .gpu_name = "H100"}, {});
  CHECK(status_of(without, "scaling_efficiency") == "not_measured");
  const Verdict with =
      acceptance::judge({.runs = {{"a.h5", example_results()}}, .summaries = summaries, .gpu_name = "H100"}, {});
  CHECK(outcome_where_measured(with) == Outcome::pass);
}

TEST_CASE("every warning and failure says what to do, whatever the numbers") {
  std::mt19937 random(2);
  std::uniform_real_distribution<float> seconds(0.01F, 0.3F);
  for (int trial = 0; trial < 40; ++trial) {
    Results results = example_results({.ranks = 1 + trial % 12, .steps = 5, .solo_step_seconds = seconds(random)});
    for (float& step : results.training[0].step_seconds) step = seconds(random);
    for (const Check& check : judge_run(results).checks) {
      INFO(check.id);
      if (check.status == Status::warn || check.status == Status::fail) CHECK_FALSE(check.advice.empty());
      CHECK(std::isfinite(check.value.value_or(0)));
    }
  }
}

}  // namespace
}  // namespace gpuaccept::testing
