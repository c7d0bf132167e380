// Whether the job itself went well: `gpu_present`, `completion` and `communication`.
#include <map>
#include <set>

#include "reporting/evidence/findings.hpp"
#include "reporting/evidence/logged_hosts.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/host/node_check.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::acceptance {
namespace {

/// Empty when nothing tells this GPU from another.
std::string gpu_identity(const Rank& rank) {
  if (!rank.gpu_uuid.empty()) return rank.gpu_uuid;
  return rank.pci_address.empty() ? "" : rank.host + " " + rank.pci_address;
}

Grades gpu_present_in(const Results& results) {
  std::vector<int> without;
  std::map<std::string, std::vector<int>> users;  // by the GPU's identity
  for (int rank = 0; rank < std::ssize(results.ranks); ++rank) {
    (results.ranks[rank].has_gpu() ? users[gpu_identity(results.ranks[rank])] : without).push_back(rank);
  }
  const std::string reason = without.empty() ? "" : results.ranks[without.front()].no_gpu_reason;
  const std::string because = reason.empty() ? "" : ": " + reason;
  if (users.empty()) {
    return PartResult{
        .detail = "no GPU was used" + because,
        .advice = "A run on CPUs tries out the program and the launcher. Run on the GPUs to accept them."};
  }
  if (without.empty() && results.is_rehearsal()) {
    return PartResult{
        .detail = "this is a rehearsal on a shared GPU (--share-gpu)",
        .advice = "A rehearsal tries out the program, NCCL and the plan. To accept GPUs, give each rank its own."};
  }
  std::vector<int> sharing;
  for (const auto& [identity, ranks] : users) {
    if (!identity.empty() && ranks.size() > 1) append(sharing, ranks);
  }

  Grades grades = PartResult{.status = Status::pass, .detail = "every rank has a GPU of its own"};
  const auto fail = [&](const std::vector<int>& ranks, const std::string& detail) {
    grades.add({.status = Status::fail,
                .value = static_cast<double>(ranks.size()),
                .part = part_of_ranks(Part::Kind::gpu, results, ranks),
                .detail = detail,
                .advice = "Compare 'nvidia-smi -L' on these hosts with the number of ranks there. If a GPU is missing, "
                          "read the kernel log; if not, start one rank per GPU and check CUDA_VISIBLE_DEVICES and the "
                          "job's GPU request."});
  };
  if (!sharing.empty()) fail(sharing, fmt::format("{} ranks share GPUs", sharing.size()));
  if (!without.empty())
    fail(without, fmt::format("no GPU for {} of {} ranks{}", without.size(), results.ranks.size(), because));
  if (users.contains("")) {
    grades.add({.part = part_of_ranks(Part::Kind::gpu, results, users.at("")),
                .detail = "some GPUs gave neither a UUID nor a PCI address"});
  }
  return grades;
}

Grades gpu_present_in_summary(const analysis::Performance& test, const Case& /*the_case*/) {
  if (!test.imported || test.on_gpu) return {};
  return PartResult{.required = true, .detail = "this result is not from a GPU"};
}

Grades gpu_present_for_energy(const EnergyCase& the_case) {
  Grades grades = gpu_present_in(the_case.results);
  if (grades.rows.front().status == Status::pass) grades.rows.front().detail.clear();  // it speaks of ranks
  return grades;
}

/// A job can end before its ranks are recorded, so the event's own host counts too.
Part part_of_event(const Event& event, const Results& results) {
  if (event.rank >= 0 && event.rank < std::ssize(results.ranks)) return part_of_gpu(results, event.rank);
  Part part;
  if (!event.host.empty()) part = {Part::Kind::gpu, {event.host}};
  if (event.rank >= 0) part.ranks = {event.rank};
  return part;
}

/// A failure for each event of these kinds. The rank that got an error is often a victim, so the events blame nobody
/// where the run's logs name a host for the same rule.
Grades failures_from_events(const Rule& rule, const Results& results, const std::set<EventKind>& kinds,
                            const std::string& advice) {
  Part logged{.kind = Part::Kind::gpu};
  for (const Finding& finding : logged_findings(results)) {
    if (finding.check != rule.id || !finding.fails) continue;
    logged.hosts.insert(finding.hosts.begin(), finding.hosts.end());
    logged.ranks.insert(finding.ranks.begin(), finding.ranks.end());
  }
  Grades grades;
  for (const Event& event : results.events) {
    if (!kinds.contains(event.kind)) continue;
    grades.add({.status = Status::fail,
                .value = 1,
                .part = logged.hosts.empty() ? part_of_event(event, results) : logged,
                .detail = event.message,
                .advice = advice});
  }
  return grades;
}

/// The row of a job that trains nothing, and that this event ended.
PartResult ended_by(const Event& event, const Results& results) {
  PartResult row{.status = event.kind == EventKind::stopped_by_signal ? Status::not_measured : Status::fail,
                 .detail = event.message};
  if (event.rank >= 0) row.part = part_of_event(event, results);
  return row;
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

/// How the run went for the ranks that no event names.
PartResult ending_of(const Results& results) {
  if (const Event* stop = first_event(results, EventKind::stopped_by_signal)) {
    return {.detail = stop->message.empty() ? "stopped by a signal" : stop->message,
            .advice = "Rerun, with time enough to finish."};
  }
  if (results.is_running()) {
    return {.detail = "the job is still running, and this is its checkpoint",
            .advice = "Judge it again when it has ended. 'gpuaccept watch' follows it until then."};
  }
  if (!results.complete) {
    const bool another_check_tells_why =
        first_event(results, EventKind::communication_error) != nullptr || gpu_present_in(results).has(Status::fail) ||
        std::ranges::any_of(results.set_aside,
                            [hosts = hosts_of(results)](const SetAside& node) { return hosts.contains(node.host); });
    if (another_check_tells_why) return {.detail = "the run ended early"};
    return {.status = Status::fail,
            .detail = "the run ended early and left no reason, as when it is killed",
            .advice =
                "Look in the scheduler's and the kernel's logs for a time limit, a node failure or an out-of-memory "
                "kill, and rerun."};
  }
  if (results.sweeps_only()) {
    const bool swept = !results.fabric.empty() && std::ranges::all_of(results.fabric, &FabricTest::complete);
    if (!swept) return {.detail = "the collectives were not all run"};
    return {.status = Status::pass, .detail = "every rank ran every collective"};
  }
  const std::string missing = missing_steps(results);
  if (!missing.empty()) return {.detail = missing, .advice = "Rerun: a verdict needs every step."};
  return {.status = Status::pass, .detail = "every rank ran every step"};
}

Grades completion_of(const Results& results, const Criteria& /*criteria*/) {
  const Grades failures = failures_from_events(
      rules::completion, results, {EventKind::rank_error, EventKind::hang},
      "Give the job's output and these hosts' kernel logs to 'gpuaccept diagnose', mend what it finds, and rerun.");
  return failures.rows.empty() ? ending_of(results) : failures;
}

Grades rows_of_silent_hosts(const Diagnosis& logs) {
  Part part{.kind = Part::Kind::host};
  std::vector<std::string> clauses;
  for (const auto& [host, why] : silent_hosts(logs)) {
    part.hosts.insert(host);
    clauses.push_back(fmt::format("{} did not answer ({})", host, why));
  }
  if (clauses.empty()) return {};
  return PartResult{.required = true,
                    .part = part,
                    .detail = first_few(clauses),
                    .advice = "Nothing shows that these hosts are sound. Find out why, and ask them again."};
}

Grades completion_in_logs(const Case& the_case) {
  const Diagnosis& logs = the_case.evidence.logs;
  Grades grades = rows_of_silent_hosts(logs);
  const auto tells_why = [](const Finding& finding) { return finding.check == rules::completion.id && finding.fails; };
  const bool explained = std::ranges::any_of(logs.findings, tells_why);
  const bool job_finished = std::ranges::count(logs.inputs, JobEnd::finished, &InputSummary::job_end) > 0;
  for (const InputSummary& input : logs.inputs) {
    if (input.says_nothing && input.unfinished.empty()) {
      // A job that finished often leaves nothing of note in its file of errors.
      grades.add({.required = !job_finished,
                  .detail = input.file + ": it has no line that shows a job, a fault or a measurement",
                  .advice = "Check that it is the right file. Run a job with NCCL_DEBUG=INFO, and give a tool's "
                            "table with its header."});
    } else if (!input.unfinished.empty() && !(explained && input.job_end != JobEnd::unknown)) {
      grades.add({.required = true, .detail = input.file + ": " + input.unfinished, .advice = input.advice});
    }
  }
  // nccl-tests is judged by its rates and values, and its end alone shows little.
  const auto trained = [](const InputSummary& input) { return input.job_end == JobEnd::finished && !input.nccl_tests; };
  if (std::ranges::none_of(grades.rows, &PartResult::is_gap) && !explained && std::ranges::any_of(logs.inputs, trained))
    grades.add({.status = Status::pass, .detail = "the job ran to its end"});
  return grades;
}

PartResult completion_of_energy(const EnergyCase& the_case) {
  const auto& [results, profile, figures, criteria] = the_case;
  std::vector<std::string> failures;
  for (const EnergyRun& run : profile.runs) {
    if (run.end == RunEnd::timed_out) {
      failures.push_back(fmt::format("{} was ended after {:g} s", the_case.name_of(run), profile.run_timeout_seconds));
    } else if (run.end == RunEnd::exited && run.exit_code != 0) {
      failures.push_back(fmt::format("{} exited with {}", the_case.name_of(run), run.exit_code));
    }
  }
  for (const Event& event : results.events) {
    if (event.kind == EventKind::rank_error) failures.push_back(event.message);
  }
  if (!failures.empty()) {
    return {
        .status = Status::fail,
        .part = part_of_host(results.ranks.front().host),
        .detail = first_few(failures),
        .advice = "Read the run's output, which --csv-dir keeps. For a run that needs longer, raise --run-timeout."};
  }
  const auto finished = std::ranges::count_if(profile.runs, &EnergyRun::succeeded);
  if (finished < profile.runs_planned || !results.complete) {
    return {.detail = fmt::format("stopped after {} of {} runs", finished, profile.runs_planned),
            .advice = "Rerun, with time enough to finish."};
  }
  return {.status = Status::pass, .detail = "every run exited with 0"};
}

Grades completion_of_preflight(const Results& results, const Criteria& /*criteria*/) {
  Grades grades;
  for (const Event& event : results.events) grades.add(ended_by(event, results));
  return grades;
}

/// The check of the event that ended a self-test, if that event is, or is not, an error of communication.
Grades self_test_ended_by(const Results& results, bool communication_error) {
  if (results.events.empty()) return {};
  const Event& cause = results.events.front();
  if ((cause.kind == EventKind::communication_error) != communication_error) return {};
  return ended_by(cause, results);
}

Grades communication_of(const Results& results, const Criteria& criteria) {
  Grades failures = failures_from_events(rules::communication, results, {EventKind::communication_error},
                                         "Rerun with NCCL_DEBUG=INFO and give the output to 'gpuaccept diagnose': the "
                                         "host that reports a network error is often not the one at fault.");
  for (PartResult& row : failures.rows) row.conditions.across_hosts = spans_hosts(results);
  if (!failures.rows.empty()) return failures;
  if (results.ranks.size() == 1) return PartResult{.status = Status::not_applicable, .detail = "one rank"};
  const auto has_peers = [](const TrainingTest& test) { return test.world_size() > 1; };
  const bool exchanged = results.sweeps_only() || std::ranges::any_of(results.training, has_peers);
  if (!exchanged || !completion_of(results, criteria).has(Status::pass))
    return PartResult{.detail = "no error, but the exchanges did not all take place"};
  return PartResult{.status = Status::pass, .detail = "no error or time-out"};
}

Grades communication_in_logs(const Case& the_case) {
  const Diagnosis& logs = the_case.evidence.logs;
  const auto ran_collectives = [](const InputSummary& input) {
    return input.nccl_tests && input.nccl_tests->rows > 0 && input.nccl_tests->ranks != 1;
  };
  const bool communicated = logs.transport.started || std::ranges::any_of(logs.inputs, ran_collectives);
  if (!communicated || !std::ranges::all_of(logs.inputs, &std::string::empty, &InputSummary::unfinished)) return {};
  return PartResult{.status = Status::pass, .detail = "no NCCL error in the given files"};
}

}  // namespace

const Rule rules::gpu_present{
    .id = "gpu_present",
    .need = Need::for_every_job,
    .retest = {Redo::whole_plan, Load::any},
    .of_run = [](const Results& results, const Criteria&) { return gpu_present_in(results); },
    .of_test = gpu_present_in_summary,
    .of_energy = gpu_present_for_energy,
    .of_self_test = [](const Results& results) { return results.ranks.empty() ? Grades() : gpu_present_in(results); },
};

const Rule rules::completion{
    .id = counts_under::completion,
    .need = Need::for_every_job,
    .retest = {Redo::whole_plan, Load::any},
    .of_run = completion_of,
    .of_other_files = completion_in_logs,
    .of_energy = completion_of_energy,
    .of_preflight = completion_of_preflight,
    .of_node = completion_of_node,
    .of_self_test = [](const Results& results) { return self_test_ended_by(results, /*communication_error=*/false); },
};

const Rule rules::communication{
    .id = counts_under::communication,
    .need = Need::for_every_job,
    .retest = {Redo::whole_plan, Load::any},
    .of_run = communication_of,
    .of_other_files = communication_in_logs,
    .of_self_test = [](const Results& results) { return self_test_ended_by(results, /*communication_error=*/true); },
};

}  // namespace gpuaccept::acceptance
