#include "bench/training/step_checker.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include <fmt/format.h>

#include "bench/runtime/messages.hpp"
#include "bench/runtime/progress.hpp"
#include "models/verify/step_trace.hpp"
#include "reporting/results/one_host.hpp"

namespace gpuaccept::training {
namespace {

using models::StepChecks;

constexpr models::Index checks_bytes = sizeof(StepChecks);

/// The steps of a segment, from 1, in which two logs differ.
std::vector<std::size_t> differing_steps(const CheckLog& one, const CheckLog& other,
                                         std::uint64_t StepChecks::*member) {
  std::vector<std::size_t> steps;
  for (std::size_t step = 1; step < one.size(); ++step) {
    if (one[step].*member != other.at(step).*member) steps.push_back(step);
  }
  return steps;
}

}  // namespace

StepChecker::StepChecker(runtime::Job& job, const runtime::Device& device, models::Executor& executor,
                         const ResolvedWorkload& workload, const std::vector<std::vector<int>>& groups,
                         std::vector<int> own_group, std::int64_t most_segment_steps)
    : job_(job),
      device_(device),
      executor_(executor),
      workload_(workload),
      own_group_(std::move(own_group)),
      electorate_(groups, job.control().all_gather(device.kind), workload.spec.shards.parts > 1),
      log_(device.backend->allocate_staging((most_segment_steps + 1) * checks_bytes)),
      seed_(workload.spec.seed) {}

std::vector<CheckedRank> StepChecker::empty_record(const std::vector<int>& ranks) const {
  return transformed(ranks, [&](int rank) { return CheckedRank{.pool = electorate_.pool_of(rank)}; });
}

bool StepChecker::replays_every_segment() const { return electorate_.needs_replay(std::vector<Ballot>(job_.size())); }

void StepChecker::begin_segment(std::int64_t steps_done) {
  constexpr std::uint64_t largest_seed = std::numeric_limits<std::int64_t>::max();  // that --seed takes
  steps_done_ = steps_done;
  if (!workload_.record.fixed_batch) seed_ = (workload_.spec.seed + steps_done) & largest_seed;
}

void StepChecker::reset(int ranks) {
  executor_.reset(seed_, workload_.record.fixed_batch, ranks);
  executor_.go_to_batch(workload_.first_batch);
  logged_ = 0;
}

void StepChecker::launch_and_log(const std::function<void()>& step) {
  const auto log = [&] {
    const void* checks = executor_.addresses().of(executor_.program().checks);
    device_.backend->download_later(log_.get() + logged_++ * checks_bytes, checks, checks_bytes);
  };
  if (logged_ == 0) log();
  step();
  log();
}

CheckLog StepChecker::logged() const {
  CheckLog log(logged_);
  std::memcpy(log.data(), log_.get(), logged_ * checks_bytes);
  return log;
}

bool StepChecker::compare(const std::function<void()>& replay, const models::Communicate& communicate,
                          runtime::SharedResults& results) {
  collectives::ControlPlane& control = job_.control();
  const CheckLog timed = logged();
  std::vector<Ballot> ballots = runtime::all_gather(control, ballot_of(timed, timed));
  const bool replays = electorate_.needs_replay(ballots);
  if (replays) replay();
  const CheckLog replayed = logged();
  if (replays) ballots = runtime::all_gather(control, ballot_of(timed, replayed));
  const std::vector<Standing> standings = electorate_.tally(ballots);

  const bool all_sound = std::ranges::all_of(standings, &Standing::is_sound);
  std::vector<Report> reports;
  if (!all_sound) {
    const bool is_witness = std::ranges::any_of(standings, [&](const Standing& other) {
      return other.gradient_witness == job_.rank() || other.replica_witness == job_.rank();
    });
    const std::vector<CheckLog> witnesses = runtime::all_gather(control, is_witness ? timed : CheckLog{});
    reports = runtime::all_gather(control, report_of(standings[job_.rank()], timed, replayed, witnesses));
  }
  for (Report& report : reports) {
    // A trace takes some seconds, and one for each of the first few GPUs tells enough.
    constexpr std::size_t most_traces = 8;
    if (report.steps.empty() || !is_of_gradients(report.steps.front().fault)) continue;
    if (traced_ranks_.size() < most_traces && traced_ranks_.insert(report.steps.front().rank).second)
      trace(report.steps.front(), standings, communicate);
  }
  if (job_.leads()) results.with([&](Results& all) { record(standings, reports, std::ssize(timed) - 1, all); });
  return !all_sound;
}

// A changed state or a wrong sum lingers in the steps that follow, so only the first of those is reported.
StepChecker::Report StepChecker::report_of(const Standing& standing, const CheckLog& timed, const CheckLog& replayed,
                                           const std::vector<CheckLog>& witnesses) {
  Report report;
  if (standing.gradients) {
    const CheckLog& other = standing.gradient_witness < 0 ? replayed : witnesses[standing.gradient_witness];
    const std::vector<std::size_t> steps = differing_steps(timed, other, &StepChecks::gradients);
    for (const std::size_t step : steps) add_to(report, *standing.gradients, step);
    report.wrong_gradient_steps = std::ssize(steps);
  }
  if (standing.state_changed)
    add_to(report, StepFault::state,
           first_change_of_state(timed).value_or(first_change_of_state(replayed).value_or(0)));
  if (standing.replica_witness >= 0)
    add_to(report, StepFault::replica,
           differing_steps(timed, witnesses[standing.replica_witness], &StepChecks::replica).at(0));
  if (standing.wrong_sums)
    add_to(report, StepFault::sum, differing_steps(timed, CheckLog(timed.size()), &StepChecks::wrong_sums).at(0));
  return report;
}

void StepChecker::add_to(Report& report, StepFault fault, std::size_t step_of_segment) {
  // However many steps go wrong, rank 0 keeps a bounded number of them.
  const int most_of_each_fault = std::clamp((1 << 16) / job_.size(), 1, 100);
  int& reported = steps_reported_[fault];
  if (reported == most_of_each_fault) return;
  ++reported;
  const auto step = static_cast<std::int64_t>(step_of_segment);
  report.steps.push_back({.rank = job_.rank(),
                          .fault = fault,
                          .step = steps_done_ + step,
                          .seed = seed_,
                          .batch = workload_.record.fixed_batch ? workload_.first_batch + 1 : step});
}

void StepChecker::trace(WrongStep& wrong, const std::vector<Standing>& standings,
                        const models::Communicate& communicate) {
  const runtime::Progress progress(job_, fmt::format("replaying step {} op by op", wrong.step));
  std::vector<models::StepTrace> traces(2);
  for (models::StepTrace& each : traces) {
    executor_.clear();
    reset(static_cast<int>(own_group_.size()));
    executor_.go_to_batch(wrong.batch - 1);
    job_.exchange_with(own_group_, [&] { each = models::trace_step(executor_, communicate); });
    job_.note_progress();
  }
  int peer = standings[wrong.rank].gradient_witness;
  for (int rank = 0; rank < job_.size() && peer < 0; ++rank) {
    if (electorate_.pool_of(rank) == electorate_.pool_of(wrong.rank) && standings[rank].is_sound()) peer = rank;
  }
  if (job_.rank() != wrong.rank && job_.rank() != peer) traces.clear();
  const auto by_rank = runtime::gather(job_.control(), traces);
  if (!job_.leads()) return;
  const std::vector<models::StepTrace>& own = by_rank[wrong.rank];
  wrong.traced = true;
  wrong.first_wrong_op = models::first_difference(executor_.program(), own[0], own[1]);
  if (wrong.first_wrong_op.empty() && peer >= 0)
    wrong.first_wrong_op = models::first_difference(executor_.program(), own[0], by_rank[peer][0]);
}

void StepChecker::record(const std::vector<Standing>& standings, const std::vector<Report>& reports, std::int64_t steps,
                         Results& results) const {
  TrainingTest& test = results.training.back();
  for (std::size_t place = 0; place < test.ranks.size(); ++place) {
    const int rank = test.ranks[place];
    if (standings[rank].compared) test.checked_ranks[place].checked_steps += steps;
    if (reports.empty()) continue;
    test.checked_ranks[place].wrong_steps += reports[rank].wrong_gradient_steps;
    append(test.wrong_steps, reports[rank].steps);
    for (const WrongStep& wrong : reports[rank].steps) {
      if (!wrong.traced) continue;
      job_.warn(fmt::format("rank {} is in doubt in step {} of {}. To repeat that step, run on {}: {}", rank,
                            wrong.step, test.name, job_.hosts()[rank], replay_command(results, test, wrong)));
    }
  }
}

}  // namespace gpuaccept::training
