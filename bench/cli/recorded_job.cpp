#include "bench/cli/recorded_job.hpp"

#include <cstdio>

#include "bench/cli/provenance.hpp"
#include "bench/runtime/exit_codes.hpp"
#include "reporting/store/pending_file.hpp"

namespace gpuaccept::cli {

std::vector<Flag> output_flags() {
  return {{"output", "FILE.h5", "the results (a new name, with the time and the job's id)"},
          {"overwrite", "", "replace the output if it exists"}};
}

RecordedJob::RecordedJob(runtime::Job& job, const Arguments& arguments, std::string command,
                         std::function<std::string(const Results&)> summary)
    : job_(job), arguments_(arguments), command_(std::move(command)), summary_(std::move(summary)) {}

int RecordedJob::execute(double timeout_seconds, const std::function<void()>& measure) {
  const auto last_evidence = [this] {
    return stop_monitor(std::chrono::milliseconds(1500));  // well within the watchdog's roll call
  };
  const auto conclude = [this](const std::vector<Event>& causes, const std::vector<std::string>& evidence) {
    results_.with([&](Results& results) {
      results.events.insert(results.events.end(), causes.begin(), causes.end());
      results.complete = false;
      if (monitoring_) telemetry::merge_into(results, evidence);
    });
    return output_ ? report() : exit_broken;
  };
  try {
    job_.supervise(timeout_seconds, {last_evidence, conclude}, [&] {
      job_.together([&] {
        if (job_.leads()) prepare_output();
      });
      measure();
    });
  } catch (const runtime::AgreedError& error) {
    // Once training has been timed the build is known to work, and those times are worth keeping.
    if (results_.with([](const Results& results) { return results.training.empty(); })) throw;
    return conclude({{.kind = EventKind::rank_error, .time_seconds = job_.seconds(), .message = error.what()}},
                    {last_evidence()});
  }
  return job_.leads() ? report() : exit_ok;
}

acceptance::Criteria RecordedJob::criteria() const {
  return output_ ? output_->criteria().choose() : acceptance::Criteria{};
}

void RecordedJob::prepare_output() {
  results_.with([&](Results& results) {
    results.provenance = provenance_of(job_, command_);
    for (const std::string& host : job_.hosts()) results.ranks.push_back({.host = host});
    path_ = arguments_.text("output").value_or(default_output_name(results.provenance));
  });
  store::check_writable(path_, arguments_.has("overwrite"));
  output_.emplace(arguments_, std::vector{path_});
}

void RecordedJob::start_monitor(const Rank& own, const std::filesystem::path& root) {
  if (!own.has_gpu()) return;
  monitor_.emplace(telemetry::GpuAddress{own.gpu_uuid, own.pci_address}, job_.origin(),
                   telemetry::MonitorOptions{.root = root});
  monitoring_ = true;
}

std::string RecordedJob::stop_monitor(std::chrono::milliseconds patience) {
  return monitoring_ ? telemetry::to_bytes(monitor_->stop(patience)) : "";
}

void RecordedJob::finish_monitor() {
  const std::vector<std::string> evidence = job_.control().gather(stop_monitor(std::chrono::seconds(5)));
  if (job_.leads() && monitoring_) results_.with([&](Results& results) { telemetry::merge_into(results, evidence); });
}

// Holds the results' lock to the end, so that a main thread which is still running cannot change them.
int RecordedJob::report() {
  return results_.with([&](Results& results) {
    // An error in this shows again with the verdict, by when the results are safe.
    if (summary_ && !output_->json_on_standard_output()) std::fputs(summary_(results).c_str(), stdout);
    return output_->store_and_report(results, path_, arguments_.has("overwrite"));
  });
}

}  // namespace gpuaccept::cli
