#include "reporting/analysis/network/fabric_schedule.hpp"

#include "reporting/analysis/network/bisection.hpp"

namespace gpuaccept::analysis {
namespace {

/// NCCL makes these of sends and receives between any two ranks. The others it can keep on their rails.
bool crosses_rails(Collective collective) {
  return collective == Collective::all_to_all || collective == Collective::send_receive;
}

}  // namespace

FabricSchedule::FabricSchedule(const std::vector<Rank>& ranks, const FabricLimits& limits,
                               std::vector<Collective> collectives, Pairing pairing, int bisection_pairings,
                               int all_to_all_hosts)
    : ranks_(ranks),
      limits_(limits),
      collectives_(std::move(collectives)),
      pairing_(pairing),
      bisection_pairings_(bisection_pairings),
      all_to_all_hosts_(all_to_all_hosts),
      pairs_(ranks, limits, pairing == Pairing::all) {}

void FabricSchedule::plan_pairings(const FabricTest& test, int first, int end) {
  for (PairRound& round : bisection_rounds(test, ranks_, limits_, end)) {
    if (round.number < first) continue;
    round.steering = pairs_.steering();
    waiting_.push_back({.round = std::move(round)});
  }
}

void FabricSchedule::plan_test_across_rails() {
  const bool will_cross = all_to_all_hosts_ > 0 || std::ranges::any_of(collectives_, crosses_rails);
  RankGroups groups = groups_across_rails(ranks_);
  if (!will_cross || limits_.shared_cpus || groups.empty()) return;
  waiting_.push_back({.scope = SweepScope::across_rails, .groups = std::move(groups), .may_never_arrive = true});
}

void FabricSchedule::plan_traffic_between_rails(const FabricTest& test) {
  const bool has_gaps = !gaps_between_rails(test, ranks_).is_empty();
  if (all_to_all_hosts_ > 0) {
    waiting_.push_back({.collective = Collective::all_to_all,
                        .scope = SweepScope::host_groups,
                        .groups = groups_of_hosts(ranks_, all_to_all_hosts_),
                        .may_never_arrive = has_gaps});
  }
  for (const Collective collective : collectives_) {
    if (crosses_rails(collective))
      waiting_.push_back({.collective = collective, .scope = SweepScope::job, .may_never_arrive = has_gaps});
  }
}

void FabricSchedule::plan_phase(const FabricTest& test) {
  const bool one_host = std::ranges::all_of(ranks_, [&](const Rank& rank) { return rank.host == ranks_.front().host; });
  switch (phase_) {
    case Phase::hosts:
      if (one_host || rails_of(ranks_).size() > 1) {
        for (const Collective collective : collectives_) waiting_.push_back({collective, SweepScope::host});
      }
      phase_ = Phase::host_rechecks;
      break;
    case Phase::host_rechecks:
      for (const auto& [collective, doubtful] : analyse_hosts(test, ranks_, limits_).rechecks)
        waiting_.push_back({collective, SweepScope::host_recheck, doubtful});
      phase_ = one_host ? Phase::over : Phase::job;
      break;
    case Phase::job:
      for (const Collective collective : collectives_) {
        if (!crosses_rails(collective)) waiting_.push_back({collective, SweepScope::job});
      }
      phase_ = pairing_ == Pairing::none ? Phase::across_rails : Phase::pairs;
      break;
    case Phase::pairs:
      if (PairRound round = pairs_.next(test); !round.turns.empty())
        return waiting_.push_back({.round = std::move(round)});
      plan_pairings(test, 0, bisection_pairings_);
      phase_ = limits_.shared_cpus ? Phase::across_rails : Phase::more_pairings;
      break;
    case Phase::more_pairings:
      if (const std::optional<Bisection> load = analyse_bisection(test, ranks_, limits_); load && load->is_uneven)
        plan_pairings(test, bisection_pairings_, limits_.load.uneven_pairings);
      phase_ = Phase::across_rails;
      break;
    case Phase::across_rails:
      plan_test_across_rails();
      phase_ = Phase::between_rails;
      break;
    case Phase::between_rails:
      plan_traffic_between_rails(test);
      phase_ = Phase::job_rechecks;
      break;
    case Phase::job_rechecks:
      for (const JobRate& job : analyse_job(test, ranks_, limits_, analyse_pairs(test, ranks_, limits_))) {
        const double rate = job.result.bus_bandwidth;
        if (!job.expected.empty() && strictest(job.expected, rate).status_of(rate) != Status::pass)
          waiting_.push_back({job.collective, SweepScope::job_recheck});
      }
      phase_ = Phase::over;
      break;
    case Phase::over:
      break;
  }
}

std::optional<FabricTask> FabricSchedule::next(const FabricTest& test) {
  while (waiting_.empty() && phase_ != Phase::over) plan_phase(test);
  if (waiting_.empty()) return std::nullopt;
  FabricTask task = std::move(waiting_.front());
  waiting_.pop_front();
  return task;
}

}  // namespace gpuaccept::analysis
