#include "reporting/analysis/timeline.hpp"

#include <algorithm>

namespace gpuaccept::analysis {
namespace {

/// One rank's steps in one repeat.
struct StepRow {
  int rank = 0;
  std::span<const float> steps;
  double start_seconds = 0;
  double stretch = 1;  ///< only a repeat's ends are on the clock, so any pauses are shared among its steps
};

/// Also adds the test's span to `spans`.
std::vector<StepRow> step_rows(const TrainingTest& test, std::vector<TestSpan>& spans) {
  std::vector<StepRow> rows;
  double reached = spans.empty() ? 0 : spans.back().end_seconds;
  TestSpan span{test.name, HUGE_VAL, reached};
  for (std::size_t repeat = 0; repeat < test.repeats(); ++repeat, reached = span.end_seconds) {
    for (std::size_t place = 0; place < test.ranks.size(); ++place) {
      const std::span<const float> all = test.row(test.step_seconds, repeat, place);
      double sum = 0;
      std::size_t timed = 0;
      for (; timed < all.size() && all[timed] > 0; ++timed) sum += all[timed];
      if (timed == 0) continue;
      const double stated_start = test.repeat_start_seconds[repeat * test.ranks.size() + place];
      const double start = std::isfinite(stated_start) ? stated_start : reached;
      const double length = test.repeat_end_seconds[repeat * test.ranks.size() + place] - start;
      const double stretch = std::isfinite(length) && length > 0 ? length / sum : 1;
      rows.push_back({test.ranks[place], all.first(timed), start, stretch});
      span.start_seconds = std::min(span.start_seconds, start);
      span.end_seconds = std::max(span.end_seconds, start + stretch * sum);
    }
  }
  if (!rows.empty()) spans.push_back(span);
  return rows;
}

void add_sensors(Timeline& timeline, const std::vector<GpuSample>& samples, int rank) {
  constexpr double longest_hold_seconds = 2;  // a longer silence shows as a gap
  for (std::size_t index = 0; index < samples.size(); ++index) {
    const GpuSample& sample = samples[index];
    const double next = index + 1 < samples.size() ? samples[index + 1].start_seconds : sample.end_seconds;
    const double end = next - sample.end_seconds <= longest_hold_seconds ? next : sample.end_seconds;
    timeline.temperature_c.add(sample.start_seconds, end, sample.temperature_c, rank);
    timeline.sm_clock_mhz.add(sample.start_seconds, end, sample.sm_clock_mhz, rank);
    timeline.power_w.add(sample.start_seconds, end, sample.power_w, rank);
    timeline.power_w.add_peak(sample.start_seconds, end, sample.peak_power_w, rank);
  }
}

}  // namespace

void Envelope::include(double start, double end, float value, int rank, double weight) {
  if (!std::isfinite(value) || !std::isfinite(start) || !std::isfinite(end)) return;
  if (value > highest_.value) highest_ = {value, rank, start};
  if (value < lowest_.value) lowest_ = {value, rank, start};
  const auto bin_at = [&](double seconds) {
    return static_cast<std::size_t>(std::clamp(seconds / bin_seconds_, 0.0, static_cast<double>(bins_.size() - 1)));
  };
  for (std::size_t index = bin_at(start), last = bin_at(std::max(start, end)); index <= last; ++index) {
    Bin& bin = bins_[index];
    bin.least = std::min(bin.least, value);
    bin.most = std::max(bin.most, value);
    bin.sum += weight * value;
    bin.count += weight;
  }
}

Timeline timeline_of(const Results& results, std::size_t bins) {
  std::vector<TestSpan> spans;
  std::vector<StepRow> rows;
  for (const TrainingTest& test : results.training) std::ranges::copy(step_rows(test, spans), std::back_inserter(rows));
  if (results.energy) {
    for (const EnergyRun& run : results.energy->runs)
      spans.push_back({"run " + std::to_string(spans.size() + 1), run.work_start_seconds, run.work_end_seconds});
  }
  double seconds = 1e-3;
  const auto reach = [&](double moment) { seconds = std::isfinite(moment) ? std::max(seconds, moment) : seconds; };
  for (const TestSpan& span : spans) reach(span.end_seconds);
  for (const Event& event : results.events) reach(event.time_seconds);
  for (const RankTelemetry& telemetry : results.telemetry) {
    if (!telemetry.samples.empty()) reach(telemetry.samples.back().end_seconds);
  }

  const Envelope blank(seconds, bins);
  Timeline timeline{seconds, spans, blank, blank, blank, blank};
  for (const StepRow& row : rows) {
    double start = row.start_seconds;
    for (const float step : row.steps) {
      timeline.step_seconds.add(start, start + row.stretch * step, step, row.rank);
      start += row.stretch * step;
    }
  }
  for (int rank = 0; rank < std::ssize(results.telemetry); ++rank)
    add_sensors(timeline, results.telemetry[rank].samples, rank);
  return timeline;
}

}  // namespace gpuaccept::analysis
