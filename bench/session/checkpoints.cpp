#include <algorithm>

#include "bench/session/recorder.hpp"
#include "bench/telemetry/rank_monitor.hpp"
#include "reporting/results/wire.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::session {

void ReportCollector::remember(const Results& checkpoint) {
  for (const RankTelemetry& rank : checkpoint.telemetry) telemetry_.push_back(to_wire(telemetry::RankEvidence{rank}));
  earlier_findings_ = checkpoint.findings;
}

void ReportCollector::take(const runtime::RankReports& reports, Results& results) {
  telemetry_.resize(reports.size());
  stale_.resize(reports.size());
  std::vector<training::LiveSegment::Finished> steps(reports.size());
  for (std::size_t rank = 0; rank < reports.size(); ++rank) {
    stale_[rank] = reports[rank].empty();
    if (!stale_[rank]) std::tie(telemetry_[rank], steps[rank]) = from_wire<RankReport>(reports[rank]);
  }
  training::merge_segments(results, steps);
}

void ReportCollector::add_telemetry(Results& results) const {
  if (std::ranges::all_of(telemetry_, &std::string::empty)) return;
  telemetry::merge_into(results, telemetry_);
  for (std::size_t rank = 0; rank < stale_.size(); ++rank) {
    if (stale_[rank]) results.telemetry[rank].problem = "the rank stopped answering";
  }
  for (const Finding& finding : earlier_findings_) {
    if (std::ranges::count(results.findings, finding.id, &Finding::id) == 0) merge_finding(results.findings, finding);
  }
}

Checkpoints::Checkpoints(runtime::Job& job, runtime::SharedResults& results, store::CheckpointFile file,
                         double interval_seconds)
    : job_(job), results_(results), interval_seconds_(interval_seconds), file_(std::move(file)) {
  if (const std::string error = write({}, [] { return true; }); !error.empty()) {
    file_.withdraw();
    throw InputError(error);
  }
}

std::jthread Checkpoints::start() {
  return std::jthread([this](const std::stop_token& stop) { keep_writing(stop); });
}

void Checkpoints::keep_writing(const std::stop_token& stop) {
  constexpr double retry_seconds = 3;
  std::mutex sleep_mutex;
  std::unique_lock sleep_lock(sleep_mutex);
  // They start close together, since most of what a run finds comes early.
  double pause_seconds = std::min(1.0, interval_seconds_);
  runtime::Clock::time_point outage_start = runtime::Clock::now();
  for (int failures = 0;;) {
    std::condition_variable_any().wait_for(sleep_lock, stop, std::chrono::duration<double>(pause_seconds),
                                           [] { return false; });
    if (stop.stop_requested()) return;
    const runtime::Clock::time_point asked = runtime::Clock::now();
    const std::optional<runtime::RankReports> reports = job_.watchdog().ask_everyone();
    const std::lock_guard lock(mutex_);
    if (!reports || closed_) return;
    results_.with([&](Results& results) { collector_.take(*reports, results); });
    // Had this rank been frozen for that long, its standby would have written the results, and they must stay.
    const std::string error = write({}, [&] { return runtime::seconds_since(asked) < job_.timeout_seconds() + 4; });
    failures = error.empty() ? 0 : failures + 1;
    pause_seconds = std::min(error.empty() ? 2 * pause_seconds : retry_seconds, interval_seconds_);
    if (failures == 1) job_.warn(error + ". The last good checkpoint stays");
    if (failures <= 1) outage_start = runtime::Clock::now();
    if (runtime::seconds_since(outage_start) > job_.timeout_seconds())
      return job_.watchdog().request_stop("stopped, since no checkpoint could be written within --timeout");
  }
}

std::string Checkpoints::write(const std::vector<Event>& events, const std::function<bool()>& still_wanted) {
  try {
    auto snapshot = results_.with([&](Results& results) { return file_.take(results); });
    append(snapshot.head.events, events);
    collector_.add_telemetry(snapshot.head);
    file_.write(snapshot, still_wanted);
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

void Checkpoints::write_last(const std::vector<Event>& events) {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  write(events, [] { return true; });  // an error shows again with the final results
}

void Checkpoints::close(const runtime::RankReports& reports) {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  results_.with([&](Results& results) {
    collector_.take(reports, results);
    collector_.add_telemetry(results);
  });
}

void Checkpoints::withdraw() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  file_.withdraw();
}

}  // namespace gpuaccept::session
