#include <cmath>

#include "reporting/rules/suspects.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/simulated_fabric.hpp"

namespace gpuaccept::testing {
namespace {

/// On a GPU that the playbook does not list, so that only the minimum applies.
Verdict at_efficiency(int world_size, double efficiency, const std::string& gpu = "H200") {
  return judge_summaries({summary_of(1, 1000), summary_of(world_size, 1000 * world_size * efficiency)}, gpu);
}

/// One GPU, at this many samples a second.
Results run_at(double samples_per_second, const std::string& gpu = ExampleRun{}.gpu_name) {
  return example_results({.ranks = 1, .step_seconds = static_cast<float>(64 / samples_per_second), .gpu_name = gpu});
}

template <typename Factor>
Verdict with_step_factors(const ExampleRun& run, Factor factor) {
  Results results = example_results(run);
  TrainingTest& test = results.training[0];
  for (int repeat = 0; repeat < run.repeats; ++repeat) {
    for (int step = 0; step < run.steps; ++step) {
      test.step_seconds[step_index(test, repeat, run.ranks - 1, step)] *= static_cast<float>(factor(repeat, step));
    }
  }
  return judge_run(results);
}

TEST_CASE("an imported throughput warns from 80 to 95 percent of the playbook's, and fails below") {
  check_sides("throughput", {{0.7999, "fail"}, {0.80, "warn"}, {0.95, "warn"}, {0.9501, "pass"}},
              [](double share) { return judge_summaries({summary_of(32, 53000 * share)}); });
}

TEST_CASE("a run of our own fails only under half of the playbook's throughput") {
  check_sides("throughput", {{0.499, "fail"}, {0.501, "warn"}, {0.949, "warn"}, {0.951, "pass"}},
              [](double share) { return judge_run(run_at(1750 * share)); });
}

TEST_CASE("a rough share of an H100 never fails a run of our own") {
  check_sides("throughput", {{0.1, "warn"}, {0.949, "warn"}, {0.951, "pass"}},
              [](double share) { return judge_run(run_at(1750 * 0.55 * share, "NVIDIA L40")); });
  CHECK(status_of(judge_summaries({summary_of(1, 100)}, "L40"), "throughput") == "fail");
}

TEST_CASE("a share of an H100 holds for the card's recommended batches only") {
  check_sides("throughput", {{7, "not_applicable"}, {8, "pass"}, {16, "pass"}, {17, "not_applicable"}},
              [](double batch) {
                return judge_summaries({summary_of(1, 262.5, "resnet50", static_cast<int>(batch))}, "Tesla T4");
              });
}

TEST_CASE("the playbook's Transformer figure is shown beside a run of our own, and not judged") {
  Results results = run_at(200);
  results.training[0].workload = {.model = "transformer",
                                  .precision = "bf16",
                                  .batch_size_per_gpu = 32,
                                  .default_batch_size = 32,
                                  .default_shape = true,
                                  .default_precision = true};
  const Check check = check_named(judge_run(results), "throughput");
  CHECK(check.status == Status::not_applicable);
  CHECK(check.value.value_or(0) == Approx(0.1));
}

TEST_CASE("a site baseline comes before the playbook, and is judged in full") {
  const acceptance::Criteria site{
      .site = acceptance::parse_baseline("[[training]]\ngpu = 'H100'\nmodel = 'resnet50'\nbatch_size_per_gpu = 64\n"
                                         "results = [{world_size = 1, samples_per_second = 3000}]",
                                         "site.toml")};
  check_sides("throughput", {{0.799, "fail"}, {0.801, "warn"}, {0.951, "pass"}},
              [&](double share) { return judge_run(run_at(3000 * share), site); });
  const Verdict eight = judge_summaries({summary_of(8, 14000)}, "H100", site);
  CHECK(check_named(eight, "throughput").value.value_or(0) == Approx(14000 / (8 * 3000 * 0.95)));
  CHECK(check_named(eight, "scaling_efficiency").value.value_or(0) == Approx(1750.0 / 3000));
  CHECK(eight.outcome == Outcome::fail);
  CHECK(eight.built_in_outcome == Outcome::pass);
}

TEST_CASE("a size that the playbook lacks is expected to scale at the minimum efficiency") {
  const Check check = check_named(judge_summaries({summary_of(128, 170000)}), "throughput");
  CHECK(check.value.value_or(0) == Approx(170000 / (128 * 1750 * 0.75)));
}

TEST_CASE("efficiency must be above the minimum for its size") {
  const std::vector<std::pair<int, double>> minimums{{2, 0.95},   {8, 0.95},   {9, 0.90},   {16, 0.90},  {17, 0.85},
                                                     {32, 0.85},  {33, 0.80},  {64, 0.80},  {65, 0.75},  {128, 0.75},
                                                     {129, 0.70}, {512, 0.65}, {513, 0.60}, {8192, 0.60}};
  for (const auto& minimum : minimums) {
    INFO(minimum.first << " GPUs");
    check_sides("scaling_efficiency", {{minimum.second, "fail"}, {minimum.second + 0.0001, "pass"}},
                [&](double efficiency) { return at_efficiency(minimum.first, efficiency); });
    check_sides("scaling_efficiency", {{minimum.second - 0.25, "fail"}, {minimum.second - 0.2499, "pass"}},
                [&](double efficiency) { return at_efficiency(minimum.first, efficiency, "NVIDIA H100 PCIe"); });
  }
}

TEST_CASE("a shortfall from the expected efficiency is relative") {
  // 64 H100s are expected to reach 0.88. At the built-in minimum of 0.80, that would fail before the shortfall does.
  const auto criteria = with_policy("scaling_efficiency.minimum_up_to_64 = 0.5");
  check_sides(
      "scaling_efficiency", {{0.7919, "fail"}, {0.792, "warn"}, {0.836, "warn"}, {0.8361, "pass"}},
      [&](double efficiency) { return judge_summaries({summary_of(64, 64 * 1750 * efficiency)}, "H100", criteria); });
}

TEST_CASE("the minimums only warn for a workload that they were not set for") {
  const auto status_with = [](void (*change)(Workload&)) {
    Results results = example_results({.step_seconds = 0.0625F});
    change(results.training[0].workload);
    return status_of(judge_run(results), "scaling_efficiency");
  };
  CHECK(status_with([](Workload&) {}) == "fail");
  CHECK(status_with([](Workload& workload) { workload.batch_size_per_gpu = 65; }) == "fail");
  CHECK(status_with([](Workload& workload) { workload.batch_size_per_gpu = 63; }) == "warn");
  CHECK(status_with([](Workload& workload) { workload.default_precision = false; }) == "warn");
  CHECK(status_with([](Workload& workload) { workload.default_shape = false; }) == "warn");
  CHECK(status_with([](Workload& workload) { workload.model = "lstm"; }) == "warn");
}

/// The Transformer on H100s, in groups of 8 or of all 32, each at its own efficiency.
Results transformer_at(const std::vector<double>& efficiencies, const SimulatedFabric& fabric = {4, 8}) {
  Results results = example_results({.ranks = 32});
  results.fabric = fabric.measure(1).fabric;
  TrainingTest& test = results.training[0];
  test.workload = acceptance::with_defaults({.model = "transformer", .precision = "bf16", .batch_size_per_gpu = 32});
  test.groups = static_cast<int>(efficiencies.size());
  for (std::size_t at = 0; at < test.step_seconds.size(); ++at)
    test.step_seconds[at] /= static_cast<float>(efficiencies[at / test.steps() % 32 / test.world_size()]);
  return results;
}

std::vector<std::string> hosts_failing_to_scale(const Results& results) {
  const Check check = check_named(judge_run(results), "scaling_efficiency");
  return check.status == Status::fail ? check.hosts() : std::vector<std::string>{};
}

TEST_CASE("the Transformer under its minimum on all groups alike only warns, down to 10% under what is expected") {
  // Eight H100s are expected to reach 0.97, and 32 of them 0.90.
  check_sides("scaling_efficiency", {{0.951, "pass"}, {0.949, "warn"}, {0.874, "warn"}, {0.872, "fail"}},
              [](double each) {
                return judge_run(transformer_at({each, each, each, each}));
              });
  check_sides("scaling_efficiency", {{0.84, "warn"}, {0.80, "fail"}},
              [](double all) { return judge_run(transformer_at({all})); });
  // Without an expected efficiency, the minimum stands in for it.
  check_sides("scaling_efficiency", {{0.856, "warn"}, {0.854, "fail"}}, [](double each) {
    Results results = transformer_at({each, each, each, each});
    for (Rank& rank : results.ranks) rank.gpu_name = "NVIDIA H200";
    return judge_run(results);
  });
}

TEST_CASE("overlap excuses no group that is behind the others, or whose collectives are slow or were not measured") {
  CHECK(hosts_failing_to_scale(transformer_at({0.97, 0.97, 0.92, 0.97})) == std::vector<std::string>{"node2"});
  CHECK(hosts_failing_to_scale(transformer_at({0.93, 0.89, 0.92, 0.93})) == std::vector<std::string>{"node1"});

  Results results = transformer_at({0.92, 0.92, 0.92, 0.92});
  for (int rank = 24; rank < 32; ++rank) results.fabric[0].sweeps[0].cells[rank].seconds *= 2;
  CHECK(hosts_failing_to_scale(results) == std::vector<std::string>{"node3"});
  results.fabric.clear();
  CHECK(hosts_failing_to_scale(results).size() == 4);

  SimulatedFabric slow_adapter(4, 8);
  slow_adapter.adapter_shares[5] = 0.5;
  CHECK(status_of(judge_run(transformer_at({0.84}, slow_adapter)), "scaling_efficiency") == "fail");
  CHECK(status_of(judge_run(transformer_at({0.92, 0.92, 0.92, 0.92}, slow_adapter)), "scaling_efficiency") == "warn");

  results = transformer_at({0.92, 0.92, 0.92, 0.92});
  results.training[0].workload = example_results().training[0].workload;
  CHECK(hosts_failing_to_scale(results).size() == 4);
}

TEST_CASE("a host whose collectives were repaired is judged on its latest ones") {
  const Results repaired = transformer_at({0.92, 0.92, 0.92, 0.92});
  Results faulty = repaired;
  faulty.provenance.start_time = "2000-01-01T00:00:00Z";
  for (int rank = 24; rank < 32; ++rank) faulty.fabric[0].sweeps[0].cells[rank].seconds *= 2;
  const Verdict verdict = acceptance::judge({.runs = {{"1.h5", faulty}, {"2.h5", repaired}}}, {});
  CHECK(status_of(verdict, "scaling_efficiency") == "warn");
}

TEST_CASE("a group is held to its slowest GPU, and the playbook's figure is shown beside it") {
  Results results = example_results({.step_seconds = 0.0625F});
  CHECK(check_named(judge_run(results), "scaling_efficiency").value == 0.5);
  std::fill_n(results.training[0].solo_step_seconds.begin(), 5, 0.0625F);
  const Verdict verdict = judge_run(results);
  CHECK(check_named(verdict, "scaling_efficiency").value == 1);
  CHECK(verdict.tests.at(0).scaling_efficiency == 0.5);
}

TEST_CASE("one late step fails nothing") {
  const Verdict verdict =
      with_step_factors({.steps = 100}, [](int repeat, int step) { return repeat == 1 && step == 40 ? 30 : 1; });
  CHECK(status_of(verdict, "stability") == "warn");
  CHECK(verdict.outcome != Outcome::fail);
}

/// A run that adds repeats as a job does. The steps of each repeat take that many times as long as usual.
Results with_further_repeats(const std::vector<float>& factors, int planned = 3) {
  Results results = example_results({.repeats = planned});
  TrainingTest& test = results.training[0];
  const std::size_t cells = test.ranks.size() * test.steps();
  for (int repeat = 0; repeat < planned || acceptance::needs_further_repeat(results, {}); ++repeat) {
    if (repeat >= planned) add_further_repeat(test);
    test.steps_run[repeat] = test.steps_planned[repeat] = 20;
    std::fill_n(&test.step_seconds[repeat * cells], cells, 0.03125F * factors.at(repeat));
  }
  return results;
}

/// How many were added, and the status of `stability`.
std::string after_further_repeats(const std::vector<float>& factors, int planned = 3) {
  const Results results = with_further_repeats(factors, planned);
  return std::to_string(results.training[0].further_repeats) + " " + status_of(judge_run(results), "stability");
}

TEST_CASE("unsteady repeats are followed by further ones, and three steady ones pass unless they are slow") {
  CHECK(after_further_repeats({1, 1, 1}) == "0 pass");
  CHECK(after_further_repeats({1.3F, 1, 1, 1}) == "1 pass");
  CHECK(after_further_repeats({1.07F, 1, 1, 1}) == "1 pass");
  CHECK(after_further_repeats({1, 1.07F, 1, 1.07F, 1, 1.07F}) == "3 warn");
  CHECK(after_further_repeats({1, 1, 1.3F, 1, 1, 1}) == "3 pass");
  CHECK(after_further_repeats({1, 1.3F, 1, 1.3F, 1, 1.3F}) == "3 fail");
  CHECK(after_further_repeats({1, 1.3F, 1.3F, 1.3F, 1.3F, 1.3F}) == "3 fail");
}

TEST_CASE("steady repeats at the start do not excuse a loss of speed that lasts") {
  CHECK(after_further_repeats({1, 1, 1, 1.07F, 1.07F, 1.07F, 1.07F, 1.07F, 1.07F}, 6) == "3 warn");
  CHECK(after_further_repeats({1, 1, 1, 1, 1, 1.15F, 1.15F, 1.15F, 1.15F}, 6) == "3 fail");
  CHECK(after_further_repeats({1, 1, 1, 1, 1, 1.15F, 1.15F, 1}, 6) == "2 pass");
}

TEST_CASE("one run's further repeats do not excuse another run's pace") {
  const auto beside_a_settled_run = [](const std::vector<float>& factors) {
    const Results settled = with_further_repeats({1.07F, 1, 1, 1});
    return status_of(acceptance::judge({.runs = {{"1.h5", settled}, {"2.h5", with_further_repeats(factors)}}}, {}),
                     "stability");
  };
  CHECK(beside_a_settled_run({1, 1, 1}) == "pass");
  CHECK(beside_a_settled_run({1, 1.3F, 1, 1, 1}) == "pass");
  CHECK(beside_a_settled_run({1.07F, 1.07F, 1.07F}) == "warn");
  CHECK(beside_a_settled_run({1.15F, 1.15F, 1.15F}) == "fail");
}

TEST_CASE("without a solo phase on every rank, the playbook's one GPU cannot pass a run of our own") {
  Results results = example_results();
  std::fill_n(results.training[0].solo_step_seconds.begin(), 5, never_run);
  const Check check = check_named(judge_run(results), "scaling_efficiency");
  CHECK(check.status == Status::not_measured);
  CHECK(check.required);
}

TEST_CASE("a one-GPU result of another workload is no reference") {
  std::vector<std::pair<Summary, std::string>> unlike{{summary_of(1, 1000, "resnet50", 32), "batch size"},
                                                      {summary_of(1, 1000, "lstm"), "model"}};
  unlike.emplace_back(summary_of(1, 1000), "precision").first.workload.precision = "fp16";
  unlike.emplace_back(summary_of(1, 1000), "shape").first.workload.num_classes = 10;
  unlike.emplace_back(summary_of(1, 1000), "GPU").first.gpu_name = "B200";
  for (const auto& [one_gpu, difference] : unlike) {
    const Verdict verdict = judge_summaries({one_gpu, summary_of(8, 8000)}, "H200");
    CHECK(verdict.outcome == Outcome::incomplete);
    CHECK_THAT(check_named(verdict, "scaling_efficiency").detail, contains_text("differs in " + difference));
  }
}

TEST_CASE("steps warn when over 30 percent longer than one GPU's") {
  check_sides("step_time", {{0.30, "pass"}, {0.3001, "warn"}, {9, "warn"}},
              [](double longer) { return at_efficiency(8, 1 / (1 + longer)); });
  CHECK(status_of(judge_run(run_at(1750)), "step_time") == "not_applicable");
}

TEST_CASE("repeats warn from 5 to 10 percent apart, and fail beyond") {
  check_sides("stability", {{0.0499, "pass"}, {0.05, "warn"}, {0.10, "warn"}, {0.1001, "fail"}}, [](double range) {
    return judge_summaries(
        {summary_of(8, 14000 * (1 - range / 2)), summary_of(8, 14000), summary_of(8, 14000 * (1 + range / 2))});
  });
}

TEST_CASE("stability needs three finished repeats") {
  CHECK(status_of(judge_run(example_results({.repeats = 2})), "stability") == "not_measured");
  Results results = example_results();
  CHECK(status_of(judge_run(results), "stability") == "pass");
  results.training[0].steps_run[2] -= 1;
  CHECK(status_of(judge_run(results), "stability") == "not_measured");
}

TEST_CASE("drift warns over 10 percent and fails over 20, across repeats or within one") {
  const std::vector<Side> sides{{-0.3, "pass"}, {0.099, "pass"}, {0.101, "warn"}, {0.199, "warn"}, {0.201, "fail"}};
  check_sides("step_drift", sides, [](double rise) {
    return with_step_factors({}, [&](int repeat, int) { return repeat == 2 ? 1 + rise : 1; });
  });
  check_sides("step_drift", sides, [](double rise) {
    return with_step_factors({.steps = 100},
                             [&](int repeat, int step) { return repeat == 1 && step >= 90 ? 1 + rise : 1; });
  });
}

TEST_CASE("drift needs ten steps, and a run cannot pass without it") {
  CHECK(status_of(judge_run(example_results({.repeats = 1, .steps = 10})), "step_drift") == "pass");
  const Check check = check_named(judge_run(example_results({.steps = 3})), "step_drift");
  CHECK(check.status == Status::not_measured);
  CHECK(check.required);
}

TEST_CASE("jitter warns over 10 percent") {
  check_sides("step_jitter", {{0.099, "pass"}, {0.101, "warn"}, {0.9, "warn"}}, [](double deviation) {
    return with_step_factors({.ranks = 1},
                             [&](int, int step) { return step % 2 == 0 ? 1 + deviation : 1 - deviation; });
  });
}

TEST_CASE("a repeat's throughput is set by its slowest rank, and a test's is their mean") {
  const Verdict verdict = with_step_factors({}, [](int repeat, int) { return repeat == 0 ? 2 : 1; });
  CHECK(verdict.tests.at(0).samples_per_second == Approx((8192.0 + 16384 + 16384) / 3));
}

TEST_CASE("a summary that contradicts itself by over 10 percent warns, and its step time is believed") {
  const auto overstated_by = [](double excess) {
    Summary summary = summary_of(8, 10240 * (1 + excess));
    summary.step_seconds = 0.05;
    return judge_summaries({summary});
  };
  check_sides("input_consistency", {{-0.1001, "warn"}, {-0.10, "pass"}, {0.10, "pass"}, {0.1001, "warn"}},
              overstated_by);
  CHECK(overstated_by(0.10).tests.at(0).samples_per_second == Approx(11264));
  CHECK(overstated_by(0.40).tests.at(0).samples_per_second == Approx(10240));
}

TEST_CASE("on CPUs the speed rules show their values unjudged, unless the policy turns them on") {
  const Results results = example_results({.step_seconds = 0.0625F, .gpu_name = ""});
  const Check shown = check_named(judge_run(results), "scaling_efficiency");
  CHECK(shown.status == Status::not_applicable);
  CHECK(shown.value == 0.5);
  CHECK(status_of(judge_run(results, with_policy("run.judge_speed_on_cpu = true")), "scaling_efficiency") == "fail");
}

TEST_CASE("advice on throughput follows the decision tree") {
  const auto advice = [](const Verdict& verdict) { return check_named(verdict, "throughput").advice; };
  CHECK_THAT(advice(judge_summaries({summary_of(8, 14000 * 0.499)})), contains_text("usually the network"));
  CHECK_THAT(advice(judge_summaries({summary_of(8, 14000 * 0.5)})), contains_text("on one GPU"));
  CHECK_THAT(advice(judge_summaries({summary_of(1, 1750), summary_of(8, 9000)})), contains_text("network bottleneck"));
  CHECK_THAT(advice(judge_summaries({summary_of(1, 1130), summary_of(8, 9000)})), contains_text("clocks"));
  CHECK_THAT(advice(judge_summaries({summary_of(8, 14000 * 0.8)})), contains_text("thermal throttling"));
  CHECK(advice(judge_summaries({summary_of(8, 14000)})).empty());
  Results broken = example_results({.step_seconds = 0.25F});
  broken.events.push_back({.kind = EventKind::communication_error, .message = "timed out"});
  CHECK_THAT(advice(judge_run(broken)), contains_text("NCCL reported network errors"));
}

}  // namespace
}  // namespace gpuaccept::testing
