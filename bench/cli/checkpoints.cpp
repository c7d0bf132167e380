#include "bench/cli/checkpoints.hpp"

#include <algorithm>

#include "bench/telemetry/rank_evidence.hpp"
#include "bench/training/live_segment.hpp"
#include "collectives/packing.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::cli {

std::string EvidenceKeeper::bytes_of(const std::string& telemetry, const std::string& steps) {
  return collectives::pack({telemetry, steps});
}

void EvidenceKeeper::remember(const Results& checkpoint) {
  for (const RankTelemetry& rank : checkpoint.telemetry) telemetry_.push_back(to_wire(telemetry::RankEvidence{rank}));
  earlier_findings_ = checkpoint.findings;
}

void EvidenceKeeper::take(const runtime::Testimony& testimony, Results& results) {
  telemetry_.resize(testimony.size());
  stale_.resize(testimony.size());
  std::vector<std::string> steps(testimony.size());
  for (std::size_t rank = 0; rank < testimony.size(); ++rank) {
    stale_[rank] = testimony[rank].empty();
    if (stale_[rank]) continue;
    std::vector<std::string> parts = collectives::unpack(testimony[rank]);
    telemetry_[rank] = std::move(parts.at(0));
    steps[rank] = std::move(parts.at(1));
  }
  training::merge_segments(results, steps);
}

void EvidenceKeeper::add_telemetry(Results& results) const {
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
  constexpr int most_failures = 3;
  constexpr double retry_seconds = 3;
  std::mutex sleep_mutex;
  std::unique_lock sleep_lock(sleep_mutex);
  // They start close together, since most of what a run finds comes early.
  double pause_seconds = std::min(1.0, interval_seconds_);
  for (int failures = 0;;) {
    std::condition_variable_any().wait_for(sleep_lock, stop, std::chrono::duration<double>(pause_seconds),
                                           [] { return false; });
    if (stop.stop_requested()) return;
    const runtime::Clock::time_point asked = runtime::Clock::now();
    const std::optional<runtime::Testimony> testimony = job_.watchdog().ask_everyone();
    const std::lock_guard lock(mutex_);
    if (!testimony || closed_) return;
    results_.with([&](Results& results) { evidence_.take(*testimony, results); });
    // Had this rank been frozen for that long, its deputy would have written the results, and they must stay.
    const std::string error = write({}, [&] { return runtime::seconds_since(asked) < job_.timeout_seconds() + 4; });
    failures = error.empty() ? 0 : failures + 1;
    pause_seconds = std::min(error.empty() ? 2 * pause_seconds : retry_seconds, interval_seconds_);
    if (failures == 1) job_.warn(error + ". The last good checkpoint stays");
    if (failures == most_failures) return job_.watchdog().request_stop("stopped, since no checkpoint can be written");
  }
}

std::string Checkpoints::write(const std::vector<Event>& events, const std::function<bool()>& still_wanted) {
  try {
    auto snapshot = results_.with([&](Results& results) { return file_.take(results); });
    snapshot.head.events.insert(snapshot.head.events.end(), events.begin(), events.end());
    evidence_.add_telemetry(snapshot.head);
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

void Checkpoints::close(const runtime::Testimony& testimony) {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  results_.with([&](Results& results) {
    evidence_.take(testimony, results);
    evidence_.add_telemetry(results);
  });
}

void Checkpoints::withdraw() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  file_.withdraw();
}

}  // namespace gpuaccept::cli
