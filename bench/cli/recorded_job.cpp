#include "bench/cli/recorded_job.hpp"

#include <cstdio>

#include "bench/cli/provenance.hpp"
#include "bench/runtime/exit_codes.hpp"
#include "bench/telemetry/sample_series.hpp"
#include "reporting/results/step_axis.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::cli {
namespace {

/// Well within the watchdog's roll call.
constexpr std::chrono::milliseconds roll_call_patience(1500);

}  // namespace

std::vector<Flag> output_flags() {
  return {{"output", "FILE.h5", "the results (a new name, with the time and the job's id)"},
          {"overwrite", "", "replace the output if it exists"},
          {"checkpoint-interval", "SECONDS", "the longest pause between checkpoints (30)"}};
}

RecordedJob::RecordedJob(runtime::Job& job, const Arguments& arguments, std::string command,
                         std::function<std::string(const Results&)> summary)
    : job_(job), arguments_(arguments), command_(std::move(command)), summary_(std::move(summary)) {}

int RecordedJob::execute(const std::function<void()>& measure) {
  const runtime::FailureHandler handler{
      .evidence = [this](bool last) { return own_evidence(last, roll_call_patience); },
      .foresee = [this](const std::vector<Event>& causes) { checkpoints_->write_last(causes); },
      .conclude = [this](const auto& causes, const auto& testimony) { return conclude(causes, testimony); }};
  const auto work = [&] {
    job_.together([&] {
      if (job_.leads()) prepare_output();
    });
    const std::string path = job_.control().broadcast(path_);
    if (!job_.leads()) path_ = path;
    prepared_ = true;
    job_.watchdog().heed_signals();
    const std::jthread writer = job_.leads() ? checkpoints_->start() : std::jthread();
    try {
      job_.before_unwinding(measure);
    } catch (const runtime::AgreedError& error) {
      // Once training has been timed the build is known to work, and those times are worth keeping.
      const bool timed = results_.with([](const Results& results) { return !results.training.empty(); });
      if (job_.control().largest(timed ? 1 : 0) == 0) throw;
      finish_monitor();
      if (job_.leads()) std::fprintf(stderr, "gpuaccept: %s\n", error.what());
      results_.with([&](Results& results) {
        results.events.push_back({.kind = error.bad_input ? EventKind::stopped_by_signal : EventKind::rank_error,
                                  .time_seconds = job_.seconds(),
                                  .message = error.what()});
      });
    }
  };
  try {
    job_.supervise(handler, work, [&] {
      if (job_.leads()) report();
    });
  } catch (const runtime::AgreedError&) {
    if (checkpoints_) checkpoints_->withdraw();
    throw;
  }
  return exit_code_.value_or(exit_ok);
}

acceptance::Criteria RecordedJob::criteria() const {
  return job_.leads() ? output_->criteria().choose() : acceptance::Criteria{};
}

Results RecordedJob::empty_results() const {
  Results results{.provenance = provenance_of(job_.environment(), command_)};
  for (const std::string& host : job_.hosts()) results.ranks.push_back({.host = host});
  return results;
}

void RecordedJob::prepare_output() {
  constexpr double usual_interval_seconds = 30;
  const double interval_seconds =
      arguments_.duration_seconds("checkpoint-interval", 3600).value_or(usual_interval_seconds);
  results_.with([&](Results& results) {
    results = empty_results();
    path_ = arguments_.text("output").value_or(default_output_name(results.provenance));
  });
  store::check_writable(path_, arguments_.has("overwrite"));
  output_.emplace(arguments_, std::vector{path_});
  if (before_output_) before_output_(output_->criteria());
  const acceptance::Criteria chosen = criteria();
  store::CheckpointFile file(path_, arguments_.has("overwrite"),
                             {acceptance::to_toml(chosen.policy), chosen.site.to_toml()});
  checkpoints_.emplace(job_, results_, std::move(file), interval_seconds);
}

void RecordedJob::start_monitor(const Rank& own, const std::filesystem::path& root) {
  if (!own.has_gpu()) return;
  monitor_.emplace(telemetry::GpuAddress{own.gpu_uuid, own.pci_address}, job_.origin(),
                   telemetry::MonitorOptions{.root = root});
  monitoring_ = true;
}

void RecordedJob::begin_stage() {
  if (monitoring_) monitor_->begin_stage();
}

std::string RecordedJob::own_evidence(bool last, std::chrono::milliseconds patience) {
  if (!monitoring_) return EvidenceKeeper::bytes_of("", live_steps_.bytes());
  telemetry::RankEvidence evidence = last ? monitor_->stop(patience) : monitor_->so_far();
  // All the ranks' samples meet on one, so a large job sends fewer.
  const std::size_t bytes_of_all = std::size_t{last ? 1024U : 16U} << 20U;
  telemetry::thin(evidence.telemetry.samples, bytes_of_all / sizeof(GpuSample) / job_.size());
  return EvidenceKeeper::bytes_of(to_wire(evidence), live_steps_.bytes());
}

void RecordedJob::finish_monitor() {
  const runtime::Testimony testimony = job_.control().gather(own_evidence(true, std::chrono::seconds(5)));
  if (job_.leads()) checkpoints_->close(testimony);
}

void RecordedJob::take_over_from_rank_0(const runtime::Testimony& testimony) {
  output_.emplace(arguments_, std::vector{path_});
  results_.with([&](Results& results) {
    try {
      store::ResultsFile checkpoint = store::read_results(path_);
      store::recover_steps(path_, checkpoint);
      if (checkpoint.results.ranks.size() != testimony.size()) throw InputError(path_ + " is another run's");
      output_->criteria().inherit({path_, checkpoint.criteria});
      results = std::move(checkpoint.results);
    } catch (const InputError& error) {
      job_.warn(std::string(error.what()) + ". What was measured is in that file on " + job_.hosts()[0]);
      store::check_writable(path_, arguments_.has("overwrite"));
      results = empty_results();
    }
    EvidenceKeeper evidence;
    evidence.remember(results);
    evidence.take(testimony, results);
    evidence.add_telemetry(results);
  });
}

int RecordedJob::conclude(const std::vector<Event>& causes, const runtime::Testimony& testimony) {
  if (!prepared_) return exit_fail;
  const std::lock_guard lock(report_mutex_);
  if (exit_code_) return *exit_code_;
  if (job_.leads()) {
    checkpoints_->close(testimony);
    checkpoints_->write_last(causes);  // at once, since the whole may take longer than the launcher allows
  } else {
    take_over_from_rank_0(testimony);
  }
  results_.keep_for_good();
  results_.with([&](Results& results) {
    results.events.insert(results.events.end(), causes.begin(), causes.end());
    results.complete = false;
  });
  return report();
}

int RecordedJob::report() {
  const std::lock_guard lock(report_mutex_);
  if (exit_code_) return *exit_code_;
  exit_code_ = exit_bad_input;
  exit_code_ = results_.with([&](Results& results) {
    for (TrainingTest& test : results.training) resize_steps(test, steps_worth_storing(test));
    // An error in this shows again with the verdict, by when the results are safe.
    if (summary_ && !output_->json_on_standard_output()) std::fputs(summary_(results).c_str(), stdout);
    return output_->store_and_report(std::move(results), path_, true);
  });
  store::CheckpointFile::clear_away(path_);
  return *exit_code_;
}

}  // namespace gpuaccept::cli
