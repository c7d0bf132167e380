#pragma once

#include <cstdio>
#include <functional>

#include "bench/session/recorder.hpp"
#include "bench/training/step_record.hpp"
#include "reporting/verdict/judge.hpp"

// Stands in for the other ranks of a soak, so that rank 0's part can be measured at any size.

namespace gpuaccept::testing {

/// One group, whose ranks all have the same step times. `now` is the run's clock, which it moves on.
class SimulatedSoak {
 public:
  SimulatedSoak(Results& results, TrainingTest test, int repeats, std::int64_t steps, std::int64_t steps_kept,
                double& now)
      : results_(results),
        steps_(steps),
        window_steps_(training::open_test(results, std::move(test), repeats, steps, false, steps_kept)),
        now_(now) {}

  void run_repeat(int repeat, const std::function<double()>& step_seconds) {
    constexpr std::int64_t segment_steps = 600;
    training::LiveSegment::Place place{window_steps_ > 0 ? -1 : static_cast<int>(results_.training.size()) - 1, repeat,
                                       0, now_};
    for (; place.first_step < steps_; place.first_step += segment_steps) {
      std::vector<float> seconds(std::min(segment_steps, steps_ - place.first_step));
      training::SegmentReport report{{place}};
      for (float& step : seconds) {
        now_ += step = static_cast<float>(step_seconds());
        if (window_steps_ == 0) report.steps.samples.push_back({step, loss});
      }
      report.steps.end_seconds = now_;
      report.summary = analysis::summarise(seconds, std::vector(seconds.size(), loss));
      training::record_segment(results_, std::vector(results_.ranks.size(), report), std::ssize(seconds),
                               window_steps_);
    }
  }

 private:
  static constexpr float loss = 6.9F;

  Results& results_;
  std::int64_t steps_;
  std::int64_t window_steps_;
  double& now_;
};

/// What rank 0 does near a soak's end, with the copies that it then holds: a look at the telemetry and a checkpoint, a
/// verdict on the results so far at the same time, and the last gathering. It prints what each took.
inline void end_as_rank_0(Results& results, session::ReportCollector& collector, const std::string& path) {
  const auto timed = [](const char* what, const auto& work) {
    const auto began = runtime::Clock::now();
    work();
    std::fprintf(stderr, "%s: %.1f s\n", what, runtime::seconds_since(began));
  };
  const auto reports_of = [&](bool last) {
    return transformed(results.telemetry, [&](RankTelemetry own) {
      telemetry::thin(own.samples, session::most_samples_sent(static_cast<int>(results.ranks.size()), last));
      return to_wire(session::RankReport{to_wire(telemetry::RankEvidence{own}), {}});
    });
  };
  runtime::RankReports last = reports_of(true);
  collector.take(reports_of(false), results);
  results.telemetry.clear();
  timed("a look at the telemetry", [&] {
    acceptance::Evidence watched;
    collector.add_telemetry(watched.add({"", {results.provenance, results.ranks}}).results);
    acceptance::judge_telemetry(watched, {});
  });
  store::CheckpointFile file(path, true, {});
  store::CheckpointFile::Snapshot snapshot;
  timed("a checkpoint", [&] {
    snapshot = file.take(results);
    snapshot.head.progress.emplace();
    collector.add_telemetry(snapshot.head);
    file.write(snapshot);
  });
  timed("a verdict so far", [&] {
    acceptance::Evidence so_far;
    collector.add_telemetry(so_far.add({"", std::move(results)}).results);
    acceptance::judge(so_far, {});
    results = std::move(so_far.runs.front().results);
  });
  snapshot = {};
  store::CheckpointFile::clear_away(path);
  collector.take(runtime::RankReports(last), results);  // MPI holds a copy too
  collector.add_telemetry(results);
}

}  // namespace gpuaccept::testing
