#include <algorithm>

#include "bench/session/recorder.hpp"
#include "bench/telemetry/rank_monitor.hpp"
#include "reporting/loading/liveness.hpp"
#include "reporting/results/wire.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::session {

RunProgress progress_of(runtime::Job& job, double next_within_seconds) {
  RunProgress progress = job.activity().with([](const RunProgress& now) { return now; });
  progress.seconds = job.seconds();
  sign(progress, next_within_seconds);
  return progress;
}

std::size_t most_samples_sent(int ranks, bool last) {
  return (std::size_t{last ? 256U : 16U} << 20U) / sizeof(GpuSample) / ranks;
}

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

Checkpoints::Checkpoints(runtime::Job& job, runtime::SharedResults& results, Announcer& announcer,
                         store::CheckpointFile file, double interval_seconds)
    : job_(job), results_(results), announcer_(announcer), interval_seconds_(interval_seconds), file_(std::move(file)) {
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
  // The counters may be 10 s old, so a fault is known within half a minute.
  constexpr double longest_look_seconds = 15;
  // They start close together, since most of what a run finds comes early.
  double pause_seconds = std::min(1.0, interval_seconds_);
  runtime::Clock::time_point outage_start = runtime::Clock::now();
  runtime::Clock::time_point written = runtime::Clock::now();
  for (int failures = 0;;) {
    const double left_seconds = pause_seconds - runtime::seconds_since(written);
    const bool is_requested = sleep(stop, std::min(left_seconds, longest_look_seconds));
    if (stop.stop_requested()) return;
    const runtime::Clock::time_point asked = runtime::Clock::now();
    const std::optional<runtime::RankReports> reports = job_.watchdog().ask_everyone();
    const std::lock_guard lock(mutex_);
    if (!reports || closed_) return;
    results_.with([&](Results& results) { collector_.take(*reports, results); });
    const Announcer::News news = look_at_telemetry();
    if (news == Announcer::News::job_stops) return;
    if (news == Announcer::News::none && !is_requested && left_seconds > longest_look_seconds) continue;
    // Had this rank been frozen for that long, its standby would have written the results, and they must stay.
    const std::string error = write({}, [&] { return runtime::seconds_since(asked) < job_.timeout_seconds() + 4; });
    if (is_requested) note_request_met();
    written = runtime::Clock::now();
    failures = error.empty() ? 0 : failures + 1;
    pause_seconds = std::min(error.empty() ? 2 * pause_seconds : retry_seconds, interval_seconds_);
    if (failures == 1) job_.warn(error + ". The last good checkpoint stays");
    if (failures <= 1) outage_start = runtime::Clock::now();
    if (runtime::seconds_since(outage_start) > job_.timeout_seconds())
      return job_.watchdog().request_stop("stopped, since no checkpoint could be written within --timeout");
  }
}

void Checkpoints::write_ahead_of_time() {
  // A stalled disk must not make this rank look hung.
  const std::chrono::duration<double> patience(job_.timeout_seconds() / 4);
  std::unique_lock lock(request_mutex_);
  requested_ = true;
  request_changed_.notify_all();
  request_changed_.wait_for(lock, patience, [this] { return !requested_; });
}

bool Checkpoints::sleep(const std::stop_token& stop, double seconds) {
  std::unique_lock lock(request_mutex_);
  return request_changed_.wait_for(lock, stop, std::chrono::duration<double>(seconds), [this] { return requested_; });
}

void Checkpoints::note_request_met() {
  const std::lock_guard lock(request_mutex_);
  requested_ = false;
  request_changed_.notify_all();
}

Announcer::News Checkpoints::look_at_telemetry() {
  Results watched = results_.with([](const Results& results) { return Results{results.provenance, results.ranks}; });
  collector_.add_telemetry(watched);
  return announcer_.announce_telemetry(std::move(watched));
}

std::string Checkpoints::write(const std::vector<Event>& events, const std::function<bool()>& still_wanted) {
  const runtime::Clock::time_point began = runtime::Clock::now();
  try {
    auto snapshot = results_.with([&](Results& results) { return file_.take(results); });
    append(snapshot.head.events, events);
    collector_.add_telemetry(snapshot.head);
    snapshot.head.phases = job_.activity().phases_until(job_.seconds());
    // The final results take longer to write than a checkpoint, and are judged first.
    constexpr double asking_seconds = 10;
    snapshot.head.progress = progress_of(job_, interval_seconds_ + asking_seconds + 10 * writing_seconds_);
    file_.write(snapshot, still_wanted);
    writing_seconds_ = runtime::seconds_since(began);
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
    results.phases = job_.activity().phases_until(job_.seconds());
  });
}

void Checkpoints::withdraw() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  file_.withdraw();
}

}  // namespace gpuaccept::session
