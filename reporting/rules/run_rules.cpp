#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <fmt/format.h>

#include "reporting/rules/rules.hpp"

namespace gpuaccept::acceptance {
namespace {

Check plain_check(Status status, std::string detail, std::string advice = "") {
  return {.status = status, .detail = std::move(detail), .advice = std::move(advice)};
}

Checks for_each_run(const Case& the_case, Check (*rule)(const Results&)) {
  Checks checks;
  for (const Run& run : the_case.evidence.runs) {
    checks.push_back(rule(run.results));
    if (the_case.evidence.runs.size() > 1) checks.back().detail.insert(0, run.file + ": ");
  }
  return checks;
}

template <typename Predicate>
std::vector<int> ranks_where(const Results& results, Predicate holds) {
  std::vector<int> ranks;
  for (std::size_t index = 0; index < results.ranks.size(); ++index) {
    if (holds(results.ranks[index])) ranks.push_back(static_cast<int>(index));
  }
  return ranks;
}

const Event* first_event(const Results& results, EventKind kind) {
  const auto found = std::ranges::find(results.events, kind, &Event::kind);
  return found == results.events.end() ? nullptr : &*found;
}

/// A failure that quotes the first event of these kinds and blames those of all; nothing without one.
std::optional<Check> failure_from_events(const Results& results, const std::set<EventKind>& kinds, std::string advice) {
  Check check = plain_check(Status::fail, "", std::move(advice));
  std::vector<int> ranks;
  for (const Event& event : results.events) {
    if (!kinds.contains(event.kind)) continue;
    if (check.detail.empty()) check.detail = event.message;
    check.value = check.value.value_or(0) + 1;
    if (event.rank >= 0) ranks.push_back(event.rank);
    if (!event.host.empty()) check.hosts.push_back(event.host);
  }
  if (!check.value) return std::nullopt;
  blame(check, results, ranks);
  return check;
}

/// Empty when nothing tells this GPU from another.
std::string gpu_identity(const Rank& rank) {
  if (!rank.gpu_uuid.empty()) return rank.gpu_uuid;
  return rank.pci_address.empty() ? "" : rank.host + " " + rank.pci_address;
}

Check gpu_present_in(const Results& results) {
  const std::vector<int> without = ranks_where(results, [](const Rank& rank) { return !rank.has_gpu(); });
  const std::string reason = without.empty() ? "" : results.ranks[without.front()].no_gpu_reason;
  const std::string because = reason.empty() ? "" : ": " + reason;
  if (without.size() == results.ranks.size()) {
    return plain_check(Status::not_measured, "no GPU was used" + because,
                       "A run on CPUs tries out the program and the launcher. Run on the GPUs to accept them.");
  }
  if (without.empty() && results.is_rehearsal()) {
    return plain_check(Status::not_measured, "this is a rehearsal on a shared GPU (--share-gpu)",
                       "A rehearsal tries out the program, NCCL and the plan. To accept GPUs, give each rank its own.");
  }
  std::map<std::string, int> users;
  for (const Rank& rank : results.ranks) users[gpu_identity(rank)] += rank.has_gpu() ? 1 : 0;
  const std::vector<int> sharing = ranks_where(results, [&](const Rank& rank) {
    return rank.has_gpu() && !gpu_identity(rank).empty() && users[gpu_identity(rank)] > 1;
  });
  if (without.empty() && sharing.empty()) {
    if (users[""] > 0) return plain_check(Status::not_measured, "some GPUs gave neither a UUID nor a PCI address");
    return plain_check(Status::pass, "every rank has a GPU of its own");
  }
  Check check = plain_check(Status::fail, "",
                            "Compare 'nvidia-smi -L' on these hosts with the number of ranks there. If a GPU is "
                            "missing, read the kernel log; if not, start one rank per GPU and check "
                            "CUDA_VISIBLE_DEVICES and the job's GPU request.");
  if (!sharing.empty())
    check.detail = fmt::format("{} ranks share GPUs{}", sharing.size(), without.empty() ? "" : "; ");
  if (!without.empty()) {
    check.detail += fmt::format("no GPU for {} of {} ranks{}", without.size(), results.ranks.size(), because);
  }
  blame(check, results, without);
  blame(check, results, sharing);
  check.value = static_cast<double>(check.ranks.size());
  return check;
}

/// What is missing from a run's steps; empty when nothing is.
std::string missing_steps(const Results& results) {
  if (results.training.empty()) return "no training was run";
  std::set<int> trained;
  for (const TrainingTest& test : results.training) {
    if (test.repeats() == 0) return test.name + " has no repeat";
    for (std::size_t repeat = 0; repeat < test.repeats(); ++repeat) {
      const auto timed = static_cast<std::int64_t>(analysis::timed_steps(test, repeat));
      const std::int64_t planned = std::max(test.steps_planned[repeat], test.steps_run[repeat]);
      if (timed > 0 && timed == planned) continue;
      return fmt::format("{} has times for {} of {} steps in repeat {}", test.name, timed, planned, repeat + 1);
    }
    trained.insert(test.ranks.begin(), test.ranks.end());
  }
  if (trained.size() == results.ranks.size()) return "";
  return fmt::format("only {} of {} ranks trained", trained.size(), results.ranks.size());
}

Check completion_of(const Results& results) {
  if (auto failure = failure_from_events(results, {EventKind::rank_error, EventKind::hang},
                                         "Give the job's output and these hosts' kernel logs to 'gpuaccept diagnose', "
                                         "mend what it finds, and rerun.")) {
    return *failure;
  }
  if (const Event* stop = first_event(results, EventKind::stopped_by_signal)) {
    return plain_check(Status::not_measured, stop->message.empty() ? "stopped by a signal" : stop->message,
                       "Rerun, with time enough to finish.");
  }
  if (!results.complete) {
    if (first_event(results, EventKind::communication_error) != nullptr ||
        gpu_present_in(results).status == Status::fail) {
      return plain_check(Status::not_measured, "the run ended early");
    }
    return plain_check(Status::fail, "the run ended early and left no reason, as when it is killed",
                       "Look in the scheduler's and the kernel's logs for a time limit, a node failure or an "
                       "out-of-memory kill, and rerun.");
  }
  if (results.sweeps_only()) {
    const bool swept = !results.fabric.empty() && std::ranges::all_of(results.fabric, &FabricTest::complete);
    return swept ? plain_check(Status::pass, "every rank ran every collective")
                 : plain_check(Status::not_measured, "the collectives were not all run");
  }
  const std::string missing = missing_steps(results);
  return missing.empty() ? plain_check(Status::pass, "every rank ran every step")
                         : plain_check(Status::not_measured, missing, "Rerun: a verdict needs every step.");
}

Check communication_of(const Results& results) {
  if (auto failure = failure_from_events(results, {EventKind::communication_error},
                                         "Rerun with NCCL_DEBUG=INFO and give the output to 'gpuaccept diagnose': the "
                                         "host that reports a network error is often not the one at fault.")) {
    return *failure;
  }
  if (results.ranks.size() == 1) return plain_check(Status::not_applicable, "one rank");
  const bool exchanged = results.sweeps_only() || std::ranges::any_of(results.training, [](const TrainingTest& test) {
                           return test.world_size() > 1;
                         });
  if (!exchanged || completion_of(results).status != Status::pass) {
    return plain_check(Status::not_measured, "no error, but the exchanges did not all take place");
  }
  return plain_check(Status::pass, "no error or time-out");
}

/// The next all-reduce spreads a NaN to every rank, so only those that had it first are blamed.
std::optional<Check> non_finite_loss(const Results& results, const TrainingTest& test) {
  for (std::size_t repeat = 0; repeat < test.repeats(); ++repeat) {
    std::map<std::ptrdiff_t, std::vector<int>> ranks_by_step;
    for (std::size_t rank = 0; rank < test.ranks.size(); ++rank) {
      const auto row = test.row(test.loss, repeat, rank).first(static_cast<std::size_t>(test.steps_run[repeat]));
      const auto seconds = test.row(test.step_seconds, repeat, rank);
      const auto step = std::ranges::find_if(row, [](float loss) { return !std::isfinite(loss); }) - row.begin();
      // With no time either, the step is missing rather than wrong, and `completion` says so.
      if (step < std::ssize(row) && !std::isnan(seconds[step])) ranks_by_step[step].push_back(test.ranks[rank]);
    }
    if (ranks_by_step.empty()) continue;
    const auto& [step, ranks] = *ranks_by_step.begin();
    Check check = plain_check(
        Status::fail, fmt::format("the loss is not finite from step {} of repeat {}", step + 1, repeat + 1),
        ranks.size() == test.ranks.size()
            ? "Every rank lost it at once, as with too high a --learning-rate. If it happens at the default rate, "
              "halve the node list until the GPU that corrupts the gradients is found."
            : "These GPUs computed a bad value before the others did. Check them for ECC errors and Xids, and rerun.");
    check.test = test.name;
    blame(check, results, ranks);
    return check;
  }
  return std::nullopt;
}

Check integrity_of(const Results& results) {
  for (const TrainingTest& test : results.training) {
    if (auto failure = non_finite_loss(results, test)) return *failure;
  }
  return compare_gpus_results(results);
}

std::optional<Check> mixed_gpu_models(const Results& results) {
  std::map<std::string, int> counts;
  for (const Rank& rank : results.ranks) {
    if (rank.has_gpu()) ++counts[rank.gpu_name];
  }
  if (counts.size() < 2) return std::nullopt;
  const std::string usual = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  const auto odd = ranks_where(results, [&](const Rank& rank) { return rank.has_gpu() && rank.gpu_name != usual; });
  Check check =
      plain_check(Status::not_measured,
                  fmt::format("GPU models are mixed: {} beside {}", results.ranks[odd.front()].gpu_name, usual),
                  "The slowest model sets the pace and hides the others' faults. Test each model by itself.");
  blame(check, results, odd);
  return check;
}

}  // namespace

void blame(Check& check, const Results& results, const std::vector<int>& ranks) {
  std::set<int> all_ranks(check.ranks.begin(), check.ranks.end());
  std::set<std::string> hosts(check.hosts.begin(), check.hosts.end());
  for (const int rank : ranks) {
    all_ranks.insert(rank);
    hosts.insert(results.ranks.at(rank).host);
  }
  hosts.erase("");
  check.ranks.assign(all_ranks.begin(), all_ranks.end());
  check.hosts.assign(hosts.begin(), hosts.end());
}

Checks check_gpu_present(const Case& the_case) {
  Checks checks = for_each_run(the_case, gpu_present_in);
  for (const analysis::Performance& test : the_case.tests) {
    if (!test.imported || test.on_gpu) continue;
    checks.push_back({.test = test.name, .required = true, .detail = "this result is not from a GPU"});
  }
  return checks;
}

Checks check_completion(const Case& the_case) { return for_each_run(the_case, completion_of); }
Checks check_communication(const Case& the_case) { return for_each_run(the_case, communication_of); }

Checks check_integrity(const Case& the_case) {
  Checks checks;
  for (const Run& run : the_case.evidence.runs) {
    if (run.results.sweeps_only()) continue;
    checks.push_back(integrity_of(run.results));
    if (the_case.evidence.runs.size() > 1) checks.back().detail.insert(0, run.file + ": ");
  }
  return checks;
}

Checks check_representative(const Case& the_case) {
  Checks checks;
  for (const Run& run : the_case.evidence.runs) {
    if (const Event* drill = first_event(run.results, EventKind::drill)) {
      checks.push_back({.detail = "a drill never passes: " + drill->message, .advice = "Rerun without --inject."});
    }
    if (auto mixed = mixed_gpu_models(run.results)) checks.push_back(*mixed);
  }
  for (const analysis::Performance& test : the_case.tests) {
    if (test.workload.size == "full" || the_case.criteria.policy.enabled("run.allow_tiny_model")) continue;
    checks.push_back({.test = test.name, .detail = "only a full-size model loads a GPU"});
  }
  for (const Summary& summary : the_case.evidence.summaries) {
    if (summary.verdict != "fail" && summary.verdict != "incomplete") continue;
    checks.push_back({.detail = summary.file + " sums up a run that did not pass",
                      .advice = "Judge that run's HDF5 file, which holds the evidence that its summary lacks."});
  }
  for (Check& check : checks) {
    check.required = true;
    check.source = Source::ours;
  }
  return checks;
}

}  // namespace gpuaccept::acceptance
