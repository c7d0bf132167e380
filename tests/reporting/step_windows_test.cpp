// A test that is kept as windows must be judged as it would be with every step.
#include <random>

#include "bench/training/step_record.hpp"
#include "reporting/analysis/performance.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/verdict/judge.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/example_results.hpp"

namespace gpuaccept::testing {
namespace {

using StepMaker = std::function<training::StepSample(int rank, std::int64_t step)>;
constexpr std::int64_t steps_of_a_repeat = 3000;
constexpr std::int64_t every_step = INT64_MAX;

/// Four ranks in two groups. `step` counts through all three repeats.
Results recorded(const StepMaker& make, std::int64_t steps_kept, std::int64_t window_steps = 200) {
  constexpr std::int64_t segment_steps = 100;
  Results results = example_results({.ranks = 4, .repeats = 0});
  TrainingTest test = std::exchange(results.training, {}).front();
  test.groups = 2;
  const bool summarised = training::open_test(results, test, 3, steps_of_a_repeat, false, steps_kept) > 0;
  double now = 0;
  for (int repeat = 0; repeat < 3; ++repeat) {
    training::LiveSegment::Place place{summarised ? -1 : 0, repeat, 0, now};
    for (; place.first_step < steps_of_a_repeat; place.first_step += segment_steps) {
      std::vector<training::SegmentReport> reports(4, {{place, {}, now}});
      for (int rank = 0; rank < 4; ++rank) {
        training::LiveSegment::Finished& own = reports[rank].steps;
        for (std::int64_t step = 0; step < segment_steps; ++step)
          own.end_seconds +=
              own.samples.emplace_back(make(rank, repeat * steps_of_a_repeat + place.first_step + step)).seconds;
        reports[rank].summary = analysis::summarise(transformed(own.samples, &training::StepSample::seconds),
                                                    transformed(own.samples, &training::StepSample::loss));
      }
      for (const training::SegmentReport& report : reports) now = std::max(now, report.steps.end_seconds);
      training::record_segment(results, reports, segment_steps, window_steps);
    }
  }
  return results;
}

Verdict verdict_on(Results results) { return acceptance::judge({.runs = {{"", std::move(results)}}}, {}); }

TEST_CASE("windows give the figures and the statuses that every step gives") {
  for (int seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    const double slowing = seed % 4 * 0.13;
    std::vector<float> seconds;
    int late = 0;
    for (std::int64_t step = 0; step < 3 * steps_of_a_repeat; ++step) {
      const bool is_late = step % 7 == 0 && random() % 50 == 0;
      late += is_late ? 1 : 0;
      seconds.push_back(static_cast<float>(0.03 * (1 + slowing * static_cast<double>(step) / 9000) *
                                           (1 + 1e-4 * static_cast<double>(random() % 200)) * (is_late ? 3 : 1)));
    }
    const StepMaker make = [&](int rank, std::int64_t step) {
      return training::StepSample{rank < 2 ? 0.03F : seconds[step], 6.9F};
    };
    const Results whole = recorded(make, every_step);
    const Results windows = recorded(make, 1000);
    REQUIRE((windows.training[0].summarised && windows.training[0].step_seconds.empty()));
    CHECK(std::ssize(windows.training[0].outlying_steps) == late);
    const analysis::Performance exact = analysis::measure(whole.training[0], whole).groups[1];
    const analysis::Performance summed = analysis::measure(windows.training[0], windows).groups[1];
    for (const analysis::Excused excused : {analysis::Excused::nothing, analysis::Excused::isolated_steps})
      CHECK(std::abs(summed.samples_per_second(excused).value_or(0) / exact.samples_per_second(excused).value_or(0) -
                     1) < 1e-4);
    CHECK(std::abs(summed.drift.value_or(NAN) - exact.drift.value_or(NAN)) < 0.01);
    CHECK(std::abs(summed.jitter.value_or(NAN) - exact.jitter.value_or(NAN)) < 0.002);
    const Verdict one = verdict_on(whole);
    const Verdict other = verdict_on(windows);
    CHECK(transformed(one.checks, &Check::status) == transformed(other.checks, &Check::status));
    CHECK(std::abs(one.goodput.value_or(Goodput{}).share() - other.goodput.value_or(Goodput{}).share()) < 0.005);
  }
}

TEST_CASE("a pause that two ranks meet in different steps counts once, in windows and in single steps") {
  constexpr float usual = 0.03F;
  constexpr float pause = 0.5F;
  const StepMaker make = [&](int rank, std::int64_t step) {
    const bool meets_a_pause = rank >= 2 && step % 1000 == 500 + rank;
    const bool is_late_twice = rank >= 2 && (step == 1250 || step == 1251);
    return training::StepSample{meets_a_pause || is_late_twice ? usual + pause : usual, 6.9F};
  };
  std::vector<double> jitters;
  for (const std::int64_t kept : {every_step, std::int64_t{0}}) {
    const Results results = recorded(make, kept);
    const analysis::Performance group = analysis::measure(results.training[0], results).groups[1];
    CHECK(std::abs(group.repeats[0].isolated_delay_seconds - 5 * pause) < 1e-4);
    CHECK(std::abs(group.repeats[0].longest_delay_seconds - 2 * pause) < 1e-4);
    CHECK(std::abs(group.repeats[1].isolated_delay_seconds - 3 * pause) < 1e-4);
    jitters.push_back(group.jitter.value_or(NAN));
  }
  CHECK(std::abs(jitters[0] / jitters[1] - 1) < 1e-3);
}

TEST_CASE("a policy says how many steps it takes to show drift") {
  const StepMaker make = [](int /*rank*/, std::int64_t step) {
    return training::StepSample{step < 8000 ? 0.03F : 0.06F, 6.9F};
  };
  const acceptance::Evidence evidence{.runs = {{"", recorded(make, every_step)}}};
  const auto drift_under = [&](const std::string& toml) {
    const acceptance::Policy policy = acceptance::parse_policy("run.judge_speed_on_cpu = true\n" + toml, "site.toml");
    return check_named(acceptance::judge(evidence, {.policy = policy}), "step_drift").status;
  };
  CHECK(drift_under("") == Status::fail);
  CHECK(drift_under("step_drift = {least_step_count = 10000, least_repeat_step_count = 10000}") ==
        Status::not_measured);
}

TEST_CASE("in windows, the rank that first had a loss that is not finite is still the one named") {
  const StepMaker make = [](int rank, std::int64_t step) {
    const bool is_spoilt = (rank == 3 && step >= 4321) || (rank == 2 && step >= 4322);  // it spreads in its group
    return training::StepSample{0.03F, is_spoilt ? NAN : 6.9F};
  };
  const Verdict verdict = verdict_on(recorded(make, 0));
  const Check& integrity = check_named(verdict, "integrity");
  CHECK((integrity.status == Status::fail && integrity.ranks() == std::vector{3}));
  CHECK_THAT(integrity.detail, contains_text("step 1322 of repeat 2"));
}

TEST_CASE("in windows, a step without a time keeps the test from counting as finished") {
  const Verdict verdict = verdict_on(recorded(
      [](int rank, std::int64_t step) {
        return training::StepSample{rank == 1 && step == 50 ? 0 : 0.03F, 6.9F};
      },
      0));
  CHECK(std::ranges::find(verdict.checks, "completion", &Check::id)->status == Status::not_measured);
}

TEST_CASE("goodput is the share of the time that the steps would have taken at full speed") {
  const StepMaker make = [](int /*rank*/, std::int64_t step) {
    return training::StepSample{step == 100 ? 9.03F : step < 6000 ? 0.03F : 0.036F, 6.9F};
  };
  for (const std::int64_t kept : {every_step, std::int64_t{0}}) {
    const Goodput goodput = verdict_on(recorded(make, kept)).goodput.value_or(Goodput{});
    REQUIRE(goodput.lost.size() == 2);
    CHECK((goodput.lost[0].cause == LostTime::Cause::slow_steps && std::abs(goodput.lost[0].seconds - 18) < 0.01));
    CHECK((goodput.lost[1].cause == LostTime::Cause::late_steps && std::abs(goodput.lost[1].seconds - 9) < 0.01));
    CHECK(std::abs(goodput.share() - 270.0 / 297) < 1e-4);
  }
}

TEST_CASE("the steps that a job keeps are counted over all its tests") {
  Results results = example_results({.ranks = 4, .steps = 100});
  const TrainingTest blank{.ranks = {0, 1, 2, 3}};
  CHECK(training::open_test(results, blank, 3, 100, false, 2400) == 0);
  CHECK(training::open_test(results, blank, 3, 1, false, 2400) > 0);
}

}  // namespace
}  // namespace gpuaccept::testing
