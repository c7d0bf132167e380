#include "bench/session/session.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "bench/runtime/messages.hpp"
#include "bench/runtime/progress.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::session {

int Session::run() {
  return recorder_.record([&] { run_stages(); });
}

void Session::run_stages() {
  device_.drills = runtime::Drills(job_, spec_.drills, results());
  if (spec_.assign_devices) {
    assignment_ = spec_.assign_devices(job_);
    results().with([&](Results& all) { all.ranks = assignment_.ranks; });
  }
  const PlanText& plan = recorder_.plan();
  Schedule schedule;
  std::vector<int> leaves;
  if (job_.leads()) leaves = acceptance::leaves_of(assignment_.ranks, recorder_.criteria().topology);
  leaves = runtime::broadcast(job_.control(), leaves);
  job_.on_each_rank([&] {
    schedule = spec_.schedule({job_.hosts(), training::capabilities_of(assignment_.ranks), leaves}, plan);
  });
  results().with([&](Results& all) { all.plan = {plan.name, plan.toml, schedule.tests}; });
  for (const std::string& warning : schedule.warnings) {
    if (job_.leads()) job_.warn(warning);
  }

  for (const Stage& stage : schedule.stages) {
    if (stage.needs_devices && !assignment_.usable) return;
    stage.run(*this);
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

training::MemoryBudget Session::memory_budget() {
  const models::Index free = device_.own_free_bytes(job_);
  const auto whole = static_cast<double>(own().has_gpu() ? own().memory_bytes / device_.memory_sharers : free);
  const auto allowed = std::min(free, static_cast<models::Index>(spec_.memory_fraction.value_or(1) * whole));
  const auto by_rank = runtime::all_gather(job_.control(), std::pair(allowed, free));
  const auto least = std::ranges::min_element(by_rank);
  const Rank& tightest = assignment_.ranks[least - by_rank.begin()];
  return {fmt::format("{} on {}", tightest.has_gpu() ? tightest.device : "each rank", tightest.host), least->second,
          least->first};
}

}  // namespace gpuaccept::session
