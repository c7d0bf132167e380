#include "bench/session/recorder.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <thread>

#include <fmt/chrono.h>
#include <unistd.h>

#include "bench/runtime/exit_codes.hpp"
#include "bench/runtime/messages.hpp"
#include "bench/session/job_steps.hpp"
#include "bench/telemetry/sampler.hpp"
#include "reporting/results/run_settings.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/same_node.hpp"
#include "reporting/text/utf8.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/judge.hpp"

namespace gpuaccept::session {
namespace {

std::string utc_now() { return fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr))); }

/// A launcher gives each job its own. Some are secrets: libfabric's FI_OPX_UUID admits a process to the job, and on
/// Slingshot FI_CXI_COLL_MCAST_TOKEN admits it to the fabric manager.
bool is_of_one_job(const std::string& variable) {
  constexpr std::array endings{"_UUID", "_TOKEN", "_SECRET", "_PASSWORD", "_JOB_ID", "_STEP_ID", "_PER_JOB", "_URL"};
  return std::ranges::any_of(endings, [&](const char* ending) { return variable.ends_with(ending); });
}

/// Named prefixes only: results are handed to vendors, and an environment can hold secrets.
bool bears_on_results(const std::string& variable) {
  constexpr std::array of_slurm{"SLURM_JOB_NODELIST", "SLURM_GPUS", "SLURM_CLUSTER_NAME", "SLURM_JOB_PARTITION"};
  return (is_library_variable(variable) && !is_of_one_job(variable)) ||
         std::ranges::any_of(of_slurm, [&](const char* prefix) { return variable.starts_with(prefix); });
}

/// Those that the last attempt went without, and those that ended it. A scheduler may well give a resumed job other
/// nodes, so one that is merely left out is not among them.
std::vector<SetAside> nodes_still_set_aside(const Results& last, const std::set<std::string>& present,
                                            const std::vector<std::string>& absent) {
  std::set<std::string> lost;
  const bool stopped_in_order = acceptance::first_event(last, EventKind::stopped_by_signal) != nullptr;
  if (!stopped_in_order) lost.insert(absent.begin(), absent.end());
  for (const Event& event : last.events) {
    if (event.kind == EventKind::hang || event.kind == EventKind::rank_error) lost.insert(event.host);
  }
  std::vector<SetAside> nodes = last.set_aside;
  for (const std::string& host : hosts_of(last)) {
    const bool is_listed = std::ranges::count(nodes, host, &SetAside::host) > 0;
    if (!is_listed && has_node(lost, host)) nodes.push_back({host, "it hung or died"});
  }
  std::erase_if(nodes, [&](const SetAside& node) { return has_node(present, node.host); });
  return nodes;
}

}  // namespace

Provenance with_launch(Provenance provenance, const runtime::Environment& environment) {
  provenance.command_line = joined(transformed(runtime::own_command_line(), shell_quoted), " ");
  provenance.start_time = utc_now();
  provenance.launcher = runtime::launcher_kind(environment);
  for (const auto& [variable, value] : environment) {
    if (variable == "SLURM_JOB_ID") provenance.job_id = value;
    if (bears_on_results(variable)) provenance.environment[variable] = value;
  }
  return provenance;
}

std::string default_output_name(const Provenance& provenance) {
  std::string time = provenance.start_time;
  std::erase_if(time, [](char letter) { return letter == '-' || letter == ':' || letter == 'Z'; });
  std::ranges::replace(time, 'T', '-');
  std::string job = provenance.job_id;
  std::erase_if(job, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  const std::string stem = fmt::format("gpuaccept-{}-{}", time, job.empty() ? std::to_string(getpid()) : "job" + job);
  std::string name = stem + ".h5";
  std::error_code unreadable;
  for (int number = 2; std::filesystem::exists(name, unreadable); ++number)
    name = fmt::format("{}-{}.h5", stem, number);
  return name;
}

int Recorder::record(const std::function<void()>& measure) {
  constexpr std::chrono::milliseconds roll_call_patience(1500);  // well within the watchdog's roll call
  const runtime::FailureHandler handler{
      .evidence = [=, this](bool last) { return own_report(last, roll_call_patience); },
      .foresee =
          [this](const std::vector<Event>& causes) {
            if (prepared_ && checkpoints_) checkpoints_->write_last(causes);
          },
      .conclude = [this](const auto& causes, const auto& reports) { return conclude(causes, reports); }};
  try {
    job_.supervise(
        handler, [&] { measure_and_keep(measure); },
        [&] {
          if (job_.leads() && failed_nodes_.empty()) report();
        });
  } catch (const runtime::AgreedError&) {
    if (checkpoints_) checkpoints_->withdraw();
    throw;
  }
  return exit_code_.value_or(exit_ok);
}

void Recorder::measure_and_keep(const std::function<void()>& measure) {
  job_.on_each_rank([&] {
    if (job_.leads()) prepare_output();
  });
  std::tie(path_, plan_.name, plan_.toml) =
      runtime::broadcast(job_.control(), std::tuple(path_, plan_.name, plan_.toml));
  prepared_ = true;
  if (spec_.sets_nodes_aside) job_.survive_errors_of_nodes();
  job_.watchdog().heed_signals();
  const std::jthread writer = checkpoints_ ? checkpoints_->start() : std::jthread();
  try {
    job_.before_unwinding(measure);
  } catch (const runtime::NodesFailed& failure) {
    finish_monitor();
    // The next attempt starts from the file. Without it the job ends here, with the verdict on what it has.
    if (runtime::broadcast(job_.control(), job_.leads() && hand_over(failure.nodes))) failed_nodes_ = failure.nodes;
  } catch (const runtime::AgreedError& error) {
    // Once training has been timed the build is known to work, and those times are worth keeping. So is a fault.
    const bool worth_keeping = results_.with([](const Results& results) {
      // A benchmark's job step that is refused leaves the file as it was.
      if (results.from_benchmark()) return !results.training.empty() || !results.fabric.empty();
      return !results.training.empty() || !results.earlier_attempts.empty() ||
             std::ranges::any_of(results.alerts, &Alert::fails);
    });
    if (job_.control().largest(worth_keeping ? 1 : 0) == 0) throw;
    if (job_.leads()) std::fprintf(stderr, "gpuaccept: %s\n", error.what());
    // A refusal is no fault of the cluster's, so it counts as an orderly stop, like that after a signal.
    const EventKind kind = error.bad_input ? EventKind::stopped_by_signal : EventKind::rank_error;
    results_.with([&](Results& results) {
      results.events.push_back({.kind = kind, .time_seconds = job_.seconds(), .message = error.what()});
    });
    finish_monitor();
  }
}

Results Recorder::empty_results() const {
  Results results{.provenance = with_launch(spec_.provenance, job_.environment())};
  // From the first checkpoint on, so that --resume finds them however soon the job dies.
  results.plan = {.name = plan_.name, .toml = plan_.toml, .resume_flags = spec_.resume_flags};
  for (const std::string& host : job_.hosts()) results.ranks.push_back({.host = host});
  return results;
}

void Recorder::prepare_output() {
  Results start = empty_results();
  if (spec_.output) {
    path_ = spec_.output->path.empty() ? default_output_name(start.provenance) : spec_.output->path;
    write_as_attempt([&] { store::check_writable(path_, spec_.output->overwrite || spec_.output->resume); });
  }
  // Now, since these may read a results file, and HDF5 is the checkpoints' once they begin.
  if (spec_.output && spec_.output->resume && start.from_benchmark()) {
    plan_ = resume_benchmark(path_, spec_.load_plan(), start);
  } else if (spec_.output && spec_.output->resume) {
    resume(start);
  } else {
    plan_ = spec_.load_plan();
  }
  start.plan = empty_results().plan;
  for (const std::string& node : spec_.absent_nodes) {
    const auto is_it = [&](const auto& each) { return is_same_node(each.host, node); };
    if (std::ranges::any_of(start.ranks, is_it))
      throw InputError(fmt::format("--absent names {}, which is in the job", node));
    if (std::ranges::none_of(start.set_aside, is_it))
      start.set_aside.push_back({node, "it could not start the program"});
  }
  results_.with([&](Results& results) { results = std::move(start); });
  Reporter reporter = spec_.open_reporter(path_, plan_.criteria);
  criteria_ = std::move(reporter.criteria);
  criteria_.topology.require_some_of(job_.hosts());

  report_results_ = std::move(reporter.report);
  if (!spec_.output) return;
  write_as_attempt([&] {
    store::CheckpointFile file(path_, spec_.output->overwrite || spec_.output->resume, as_stored(criteria()));
    checkpoints_.emplace(job_, results_, announcer_, std::move(file), spec_.output->checkpoint_interval_seconds);
  });
}

void Recorder::write_patiently(const std::function<void()>& write) {
  const runtime::Clock::time_point began = runtime::Clock::now();
  for (bool warned = false;; warned = true) {
    try {
      return write();
    } catch (const InputError& error) {
      if (runtime::seconds_since(began) > job_.timeout_seconds()) throw;
      if (!warned) job_.warn(std::string(error.what()) + ". Trying again, for up to --timeout");
    }
    job_.note_progress();
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
  }
}

void Recorder::write_as_attempt(const std::function<void()>& write) {
  spec_.output->follows_hand_over ? write_patiently(write) : write();
}

void Recorder::resume(Results& results) {
  if (spec_.output->follows_hand_over && !std::filesystem::exists(path_))
    throw InputError(fmt::format("only the host that was set aside has {}, so this job step ends here", path_));
  store::ResultsFile file = store::read_results(path_);
  if (const std::string lost = store::recover_steps(path_, file); !lost.empty()) job_.warn(lost);
  Results& last = file.results;
  if (!last.from_accept() || last.complete)
    throw InputError(fmt::format("--resume: {} is not an unfinished acceptance", path_));
  // An attempt that ended at once has not stored its plan.
  plan_ = last.plan.toml.empty() ? spec_.load_plan() : PlanText{last.plan.name, last.plan.toml};
  plan_.criteria = {path_, file.criteria, true};

  const std::set<std::string> present = hosts_of(results);
  results.set_aside = nodes_still_set_aside(last, present, spec_.absent_nodes);
  for (const SetAside& node : last.set_aside) {
    if (!has_node(present, node.host)) continue;
    job_.warn(
        terminal_safe(fmt::format("{} was set aside ({}), and is in this job again. It stays rejected unless this "
                                  "attempt does all that a retest must",
                                  node.host, node.reason)));
  }
  last.progress.reset();
  results.earlier_attempts = std::exchange(last.earlier_attempts, {});
  results.earlier_attempts.push_back(std::move(last));
  std::fprintf(stderr, "[%7.1f s] attempt %zu begins, on %s. The clock starts again.\n", job_.seconds(),
               results.earlier_attempts.size() + 1, counted(present.size(), "host").c_str());
}

std::vector<SetAside> Recorder::judge_so_far() {
  // An error of the stage that has just ended must set its node aside now.
  if (monitoring_) monitor_->count_now(std::chrono::seconds(1));
  const runtime::RankReports reports = job_.control().gather(own_report(false, {}));
  if (!job_.leads()) return {};
  const auto [verdict, nodes] = results_.with(
      [&](Results& results) {  // They are lent to the judge, since a copy would double the steps in memory.
        acceptance::Evidence evidence;
        Results& so_far = evidence.runs.emplace_back(acceptance::Run{path_, std::exchange(results, {})}).results;
        // The watchdog may be ending the job, and have put the ranks' last telemetry here already.
        std::vector<RankTelemetry> last_telemetry = so_far.telemetry;
        std::vector<Finding> last_findings = so_far.findings;
        const std::shared_ptr<void> give_back(nullptr, [&](void* /*nothing*/) {
          so_far.complete = false;
          so_far.telemetry = std::move(last_telemetry);
          so_far.findings = std::move(last_findings);
          results = std::move(so_far);
        });
        ReportCollector collector;
        collector.take(reports, so_far);
        collector.add_telemetry(so_far);
        so_far.complete = true;  // so that the warnings which NCCL has survived count as such
        Verdict made = acceptance::judge(evidence, criteria_);
        std::vector<SetAside> failed = acceptance::nodes_to_set_aside(made, so_far);
        return std::pair(std::move(made), std::move(failed));
      });
  const Announcer::News news = announcer_.announce(verdict);
  if (news == Announcer::News::job_stops) runtime::Watchdog::wait_to_be_ended();
  // If the ranks were killed before the next checkpoint, a rare fault would be lost, and its node could be accepted.
  if (news == Announcer::News::announced && checkpoints_) checkpoints_->write_ahead_of_time();
  return nodes;
}

bool Recorder::hand_over(const std::vector<SetAside>& nodes) {
  for (const SetAside& node : nodes)
    job_.warn(terminal_safe(fmt::format("{} is set aside: {}", node.host, node.reason)));
  const auto write = [&](Results& results) {
    for (TrainingTest& test : results.training) resize_steps(test, steps_worth_storing(test));
    results.progress = progress_of(job_, job_.timeout_seconds());
    const std::shared_ptr<void> forget(nullptr, [&](void* /*nothing*/) { results.progress.reset(); });
    store::PendingFile file(path_, true);
    store::write_results(file, results, as_stored(criteria_));
    file.publish();
  };
  try {
    write_patiently([&] {
      const std::lock_guard lock(report_mutex_);
      if (!exit_code_) results_.with(write);
    });
  } catch (const InputError& error) {
    job_.warn(std::string(error.what()) + ". So the job cannot go on");
    return false;
  }
  return true;
}

void Recorder::start_monitor(const Rank& own, const std::filesystem::path& root) {
  if (!own.has_gpu()) return;
  monitor_.emplace(telemetry::GpuAddress{own.gpu_uuid, own.pci_address}, job_.origin(),
                   telemetry::MonitorOptions{.root = root, .watches_host = job_.local_rank() == 0});
  monitoring_ = true;
}

void Recorder::begin_stage() {
  if (monitoring_) monitor_->begin_stage();
}

std::string Recorder::own_report(bool last, std::chrono::milliseconds patience) {
  if (!monitoring_) return to_wire(RankReport{"", live_steps_.finished()});
  telemetry::RankEvidence evidence = last ? monitor_->stop(patience) : monitor_->so_far();
  telemetry::thin(evidence.telemetry.samples, most_samples_sent(job_.size(), last));
  // A host has hundreds of counters, and those of all the hosts meet on one rank.
  if (job_.local_size() < job_.size())
    std::erase_if(evidence.telemetry.host_counters,
                  [](const HostCounter& each) { return each.before + each.after == 0; });
  return to_wire(RankReport{to_wire(evidence), live_steps_.finished()});
}

void Recorder::finish_monitor() {
  const runtime::RankReports reports = job_.control().gather(own_report(true, std::chrono::seconds(5)));
  if (job_.leads()) take_last_reports(reports);
}

void Recorder::take_last_reports(const runtime::RankReports& reports) {
  if (checkpoints_) return checkpoints_->close(reports);
  results_.with([&](Results& results) {
    ReportCollector collector;
    collector.take(reports, results);
    collector.add_telemetry(results);
  });
}

void Recorder::take_over_from_rank_0(const runtime::RankReports& reports) {
  std::optional<CriteriaInFile> inherited;
  results_.with([&](Results& results) {
    results = empty_results();
    try {
      if (spec_.output) {
        store::ResultsFile checkpoint = store::read_results(path_);
        store::recover_steps(path_, checkpoint);
        if (checkpoint.results.ranks.size() != reports.size()) throw InputError(path_ + " is another run's");
        inherited = {path_, checkpoint.criteria, true};
        results = std::move(checkpoint.results);
        results.progress.reset();
      }
    } catch (const InputError& error) {
      const std::string why = std::filesystem::exists(path_) ? error.what() : "this host does not see " + path_;
      job_.warn(why + ". What was measured is in that file on " + job_.hosts()[0]);
      store::check_writable(path_, spec_.output && spec_.output->overwrite);
    }
    ReportCollector collector;
    collector.remember(results);
    collector.take(reports, results);
    collector.add_telemetry(results);
  });
  report_results_ = spec_.open_reporter(path_, inherited).report;
}

int Recorder::conclude(const std::vector<Event>& causes, const runtime::RankReports& reports) {
  if (!prepared_) return exit_fail;
  const std::lock_guard lock(report_mutex_);
  if (exit_code_) return *exit_code_;
  if (!job_.leads()) {
    take_over_from_rank_0(reports);
  } else {
    take_last_reports(reports);
    if (checkpoints_)
      checkpoints_->write_last(causes);  // at once, since the whole may take longer than the launcher allows
  }
  results_.keep_for_good();
  results_.with([&](Results& results) {
    append(results.events, causes);
    results.complete = false;
  });
  return report();
}

int Recorder::report() {
  const std::lock_guard lock(report_mutex_);
  if (exit_code_) return *exit_code_;
  exit_code_ = exit_bad_input;
  exit_code_ = results_.with([&](Results& results) {
    for (TrainingTest& test : results.training) resize_steps(test, steps_worth_storing(test));
    return report_results_(std::move(results));
  });
  if (spec_.output) store::CheckpointFile::clear_away(path_);
  return *exit_code_;
}

}  // namespace gpuaccept::session
