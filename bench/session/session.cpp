#include "bench/session/session.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <sched.h>

#include "bench/runtime/exit_codes.hpp"
#include "bench/runtime/messages.hpp"
#include "bench/runtime/progress.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::session {

int Session::run() {
  return recorder_.record([&] {
    try {
      run_stages();
    } catch (const runtime::NodesFailed& failure) {
      // At once, since the job may be stopped, or may hang, before these results are handed over.
      results().with([&](Results& all) {
        append(all.events, failure.events);
        append(all.set_aside, failure.nodes);
      });
      device_.communicator.reset();  // while the others still close theirs
      throw;
    }
  });
}

int run_attempts(runtime::Job& job, Spec spec) {
  cpu_set_t cpus;
  ::sched_getaffinity(0, sizeof cpus, &cpus);
  for (;;) {
    Session session(job, spec);
    const int exit_code = session.run();
    if (session.failed_nodes().empty()) return exit_code;
    if (!job.go_on_without(session.failed_nodes())) return exit_ok;
    ::sched_setaffinity(0, sizeof cpus, &cpus);  // the next attempt shares them out again
    spec.output->path = session.recorder().path();
    spec.output->resume = spec.output->follows_hand_over = true;
  }
}

std::vector<SetAside> Session::look_for_faults() {
  if (spec_.on_fault == OnFault::nothing && !spec_.sets_nodes_aside) return {};
  std::vector<SetAside> nodes = runtime::broadcast(job_.control(), recorder_.judge_so_far());
  job_.note_progress();
  return nodes;
}

void Session::screen_nodes() {
  const std::vector<SetAside> nodes = look_for_faults();
  if (spec_.sets_nodes_aside && !nodes.empty()) throw runtime::NodesFailed(nodes, {});
}

Allocation Session::allocation() {
  Allocation own{job_.hosts(), training::capabilities_of(assignment_.ranks)};
  if (job_.leads()) own.leaves = acceptance::leaves_of(assignment_.ranks, recorder_.criteria().topology);
  results().with([&](Results& all) { own.done = acceptance::work_done(all, recorder_.criteria()); });
  job_.note_progress();
  std::tie(own.leaves, own.done) = runtime::broadcast(job_.control(), std::pair(own.leaves, own.done));
  return own;
}

void Session::run_stages() {
  device_.drills = runtime::Drills(job_, spec_.drills, results(), spec_.output && spec_.output->resume);
  if (spec_.assign_devices) {
    assignment_ = spec_.assign_devices(job_);
    results().with([&](Results& all) { all.ranks = assignment_.ranks; });
  }
  const PlanText& plan = recorder_.plan();
  Schedule schedule;
  const Allocation fitted_to = allocation();
  job_.on_each_rank([&] { schedule = spec_.schedule(fitted_to, plan); });
  results().with([&](Results& all) {
    all.plan = {plan.name, plan.toml, schedule.tests, schedule.flags, spec_.resume_flags};
  });
  for (const std::string& warning : schedule.warnings) {
    if (job_.leads()) job_.warn(warning);
  }
  for (const PlannedTest& test : schedule.tests) {
    if (!job_.leads() || test.credited_seconds == 0) continue;
    fmt::print(stderr, "[{:7.1f} s] {}: {} of {} is left to run\n", job_.seconds(), test.name,
               duration_of(test.seconds), duration_of(test.seconds + test.credited_seconds));
  }

  for (const Stage& stage : schedule.stages) {
    if (stage.needs_devices && !assignment_.usable) return;
    stage.run(*this);
    if (&stage != &schedule.stages.back()) screen_nodes();
  }
  recorder_.finish_monitor();
  device_.communicator.reset();  // here, under the watchdog, since closing NCCL waits for the other ranks
  results().with([](Results& all) { all.complete = true; });
}

void Session::open_device(bool small_ops) {
  job_.on_each_rank([&] { assignment_.open(device_, small_ops); });
}

void Session::connect() {
  const runtime::Progress progress(job_, "connecting " + counted(job_.size(), "rank"));
  device_.communicator = device_.connect(job_.control().everyone());
}

training::MemoryBudget Session::memory_budget(models::Index held_bytes) {
  const models::Index free = device_.own_free_bytes(job_);
  const auto whole = static_cast<double>(own().has_gpu() ? own().memory_bytes / device_.memory_sharers : free);
  const auto allowed =
      std::min(free, static_cast<models::Index>(spec_.memory_fraction.value_or(1) * whole) - held_bytes);
  const auto by_rank = runtime::all_gather(job_.control(), std::pair(allowed, free));
  const auto least = std::ranges::min_element(by_rank);
  const Rank& tightest = assignment_.ranks[least - by_rank.begin()];
  return {fmt::format("{} on {}", tightest.has_gpu() ? tightest.device : "each rank", tightest.host), least->second,
          least->first};
}

}  // namespace gpuaccept::session
