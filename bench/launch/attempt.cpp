#include "bench/launch/attempt.hpp"

#include "bench/launch/settings.hpp"
#include "reporting/evidence/evidence.hpp"
#include "reporting/evidence/findings.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/store/checkpoint_file.hpp"
#include "reporting/verdict/load.hpp"
#include "reporting/verdict/soak_credit.hpp"

namespace gpuaccept::launching {

Attempt::Attempt(std::string path) : path_(std::move(path)), file_(store::read_results(path_)) {
  if (const std::string lost = store::recover_steps(path_, file_); !lost.empty()) say("warning: " + lost);
  unsaved_ = file_.results.progress.has_value();
}

const Event* Attempt::event(EventKind kind) const { return acceptance::first_event(file_.results, kind); }

std::set<std::string> Attempt::hosts_with(EventKind kind) const {
  std::set<std::string> hosts;
  for (const Event& event : results().events) {
    if (event.kind == kind && !event.host.empty()) hosts.insert(event.host);
  }
  return hosts;
}

Advance Attempt::advance() const {
  Advance advance{.planned_soak_seconds = acceptance::planned_soak_seconds(results())};
  for (const PlannedTest& planned : results().plan.tests) {
    if (!planned.unfit.empty()) continue;
    const TrainingTest* test = acceptance::training_named(results(), planned.name);
    ++(test != nullptr && ran_to_the_end(*test) ? advance.tests_finished : advance.tests_left);
    if (!acceptance::is_soak(planned.name)) continue;
    const double earned = test == nullptr ? 0 : std::ranges::max(acceptance::credit_for_soak(results(), *test, {}));
    advance.soak_seconds += earned;
    advance.soak_seconds_left += std::max(0.0, planned.seconds - earned);
  }
  return advance;
}

std::string Attempt::host_if_only_rank_0_hung() const {
  const Event* first = event(EventKind::hang);
  const auto is_of_another_rank = [](const Event& each) { return each.kind == EventKind::hang && each.rank != 0; };
  return first == nullptr || std::ranges::any_of(results().events, is_of_another_rank) ? "" : first->host;
}

int Attempt::rank_of(const std::string& host, int local_rank) const {
  for (int rank = 0; rank < std::ssize(results().ranks); ++rank) {
    if (results().ranks[rank].host == host && local_rank-- == 0) return rank;
  }
  return -1;
}

void Attempt::add(Event event) {
  Results& own = file_.results;
  if (event.rank >= std::ssize(own.ranks)) event.rank = -1;
  if (event.time_seconds == 0 && !own.phases.empty()) event.time_seconds = own.phases.back().end_seconds;
  own.events.push_back(std::move(event));
  unsaved_ = true;
}

void Attempt::add_hardware_errors_of(const Attempt& trial) {
  const acceptance::Policy policy =
      criteria().policy.empty() ? acceptance::Policy{} : acceptance::parse_policy(criteria().policy, path_);
  for (Finding finding : acceptance::findings_of(trial.results(), policy)) {
    // The next attempt reads by itself what a board has counted before.
    if (finding.check != counts_under::hardware_errors || finding.id == "ecc.on_arrival") continue;
    for (int& rank : finding.ranks) {
      const std::string& host = trial.results().ranks.at(rank).host;
      rank = rank_of(host, rank - trial.rank_of(host, 0));
    }
    std::erase(finding.ranks, -1);
    std::ranges::sort(finding.ranks);
    merge_finding(file_.results.findings, finding);
    unsaved_ = true;
  }
}

void Attempt::discount_stop() {
  for (Event& event : file_.results.events) {
    if (event.kind == EventKind::hang || event.kind == EventKind::stopped_by_signal) event.kind = EventKind::note;
  }
  unsaved_ = true;
}

void Attempt::set_aside(const SetAside& node) {
  if (std::ranges::count(file_.results.set_aside, node.host, &SetAside::host) > 0) return;
  file_.results.set_aside.push_back(node);
  unsaved_ = true;
}

void Attempt::clear(const std::set<std::string>& hosts) {
  const auto clear_in = [&](Results& attempt) {
    std::erase_if(attempt.set_aside, [&](const SetAside& node) { return hosts.contains(node.host); });
    for (Event& event : attempt.events) {
      const bool blames = event.kind == EventKind::rank_error || event.kind == EventKind::hang;
      if (!blames || event.host.empty() || !hosts.contains(event.host)) continue;
      event = {.kind = event.kind,
               .time_seconds = event.time_seconds,
               .message = event.message + "; the job ended alike on other nodes"};
    }
  };
  clear_in(file_.results);
  std::ranges::for_each(file_.results.earlier_attempts, clear_in);
  unsaved_ = true;
}

void Attempt::save() {
  if (!std::exchange(unsaved_, false)) return;
  file_.results.progress.reset();
  store::PendingFile pending(path_, true);
  store::write_results(pending, file_.results, file_.criteria);
  pending.publish();
  store::CheckpointFile::clear_away(path_);
}

}  // namespace gpuaccept::launching
