#include "bench/launch/further_steps.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "bench/launch/crash.hpp"
#include "bench/launch/processes.hpp"
#include "bench/launch/settings.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::launching {
namespace {

/// Twice as long as the attempt trained before it hung, within limits.
double trial_seconds(const Results& results, double timeout_seconds) {
  constexpr double shortest = 2;
  constexpr double longest = 300;
  double seconds = -timeout_seconds;
  for (const Phase& phase : results.phases) seconds += phase.test.empty() ? 0 : phase.end_seconds - phase.start_seconds;
  return std::ceil(std::clamp(2 * seconds, shortest, longest));
}

Words trial_words(const Attempt& attempt, const Job& job) {
  std::vector<std::string> run{"run", "--overwrite", "--repeats=1", "--model=transformer"};
  append(run, job.words.copy_of({"device", "timeout", "memory-fraction"}, {"no-bind", "no-graph"}));
  Words words(run);
  const double timeout_seconds = seconds_in(words, "timeout", usual_timeout_seconds);
  words.set("duration", fmt::to_string(trial_seconds(attempt.results(), timeout_seconds)));
  if (attempt.results().training.empty()) return words;
  const Workload& work = attempt.results().training.back().workload;
  words.set("size", work.size);
  const bool is_divided = work.shard != "none" || attempt.results().training.back().expert_ranks > 1;
  if (is_divided || work.recompute) return words;  // it would not fit a trial
  words.set("model", work.model);
  words.set("precision", work.precision);
  words.set("batch-size", std::to_string(work.batch_of_pass()));
  if (work.layers > 0) words.set("layers", std::to_string(work.layers));
  if (work.layers > 0) words.set("shard", work.shard);
  if (!work.shape_changes.empty()) words.set("shape", work.shape_changes);
  return words;
}

TrialResult result_of(const Attempt& trial, const std::string& where) {
  using enum TrialResult::Outcome;
  TrialResult result{trial.results().complete ? passed : inconclusive};
  for (const Event& event : trial.results().events) {
    const bool names_a_rank = (event.kind == EventKind::hang || event.kind == EventKind::rank_error) && event.rank >= 0;
    if (names_a_rank || event.kind == EventKind::communication_error) result.outcome = hung;
    if (!names_a_rank) continue;
    result.named.push_back({event.host, event.rank - trial.rank_of(event.host, 0),
                            fmt::format("after the job hung, {}: {}", where, event.message)});
  }
  return result;
}

/// No later step could clear a node that a trial blames, so a crash that a bug could cause names nobody.
std::vector<Suspect> gpus_that_died(const std::vector<Death>& deaths, const Attempt& trial, const std::string& where) {
  const std::optional<Crash> crash = crash_among(deaths, hosts_of(trial.results()));
  if (!crash || crash->looks_shared()) return {};
  const std::string& host = crash->first.host;
  const int local_rank = crash->first.rank - trial.rank_of(host, 0);
  return {{host, local_rank, fmt::format("after the job hung, {}: {}", where, crash->text(host))}};
}

std::vector<Suspect> gpus_with_wrong_results(const Attempt& trial, const Verdict& verdict, const std::string& where) {
  std::vector<Suspect> suspects;
  for (const PartResult& row : verdict.parts) {
    if (row.id != acceptance::rules::integrity.id || row.status != Status::fail || !is_on_one_host(row.part.kind))
      continue;
    const std::string& host = row.hosts.front();
    const int local_rank = row.part.ranks.empty() ? -1 : *row.part.ranks.begin() - trial.rank_of(host, 0);
    suspects.push_back({host, local_rank, fmt::format("after the job hung, {}: {}", where, row.detail)});
  }
  return suspects;
}

std::size_t hosts_in_largest_group(const Sweep& sweep, const Results& results) {
  std::size_t most = 0;
  for (const std::vector<int>& group : sweep.groups()) {
    const auto hosts = std::ranges::count(group, 0, [&](int rank) { return results.ranks[rank].local_rank; });
    most = std::max(most, static_cast<std::size_t>(hosts));
  }
  return most;
}

/// The collectives and the sizes that the plan chose.
std::vector<std::string> sweep_flags(const Results& results) {
  std::set<std::string_view> collectives;
  std::set<std::int64_t> sizes;
  std::size_t most_hosts = 0;
  for (const Sweep& sweep : results.fabric.empty() ? std::vector<Sweep>{} : results.fabric.front().sweeps) {
    if (sweep.scope == SweepScope::host_groups) most_hosts = hosts_in_largest_group(sweep, results);
    if (!is_inside_hosts(sweep.scope) && !is_of_whole_job(sweep.scope)) continue;
    collectives.insert(name_of(sweep.collective));
    for (const SweepCell& cell : sweep.cells) sizes.insert(cell.bytes);
  }
  sizes.erase(0);
  if (sizes.empty()) return {};
  return {"--only=" + joined(collectives, ","), fmt::format("--min-bytes={}", *sizes.begin()),
          fmt::format("--max-bytes={}", *sizes.rbegin()), fmt::format("--all-to-all-hosts={}", most_hosts)};
}

}  // namespace

Trial trial_like(Attempt& attempt, Launcher& launcher, const Job& job) {
  return [words = trial_words(attempt, job), &attempt, &launcher, &job](const Hosts& hosts, bool each_gpu_alone) {
    if (job.must_stop()) return TrialResult{};
    const std::string file = job.scratch / "trial.h5";
    std::filesystem::remove(file);
    Step step{.hosts = hosts, .words = words, .supervised = true};
    step.words.set("output", file);
    if (each_gpu_alone) step.words.set("alone");
    const std::string where =
        each_gpu_alone ? "each GPU trained alone" : slurm_host_list(transformed(hosts, &Host::name)) + " trained apart";
    say(fmt::format("looking for the cause of the hang: {}", where));
    const std::vector<Death> deaths = launcher.run(step).deaths;
    if (stamp_of(file).empty()) return TrialResult{};
    Attempt trial(file);
    trial.save();
    attempt.add_hardware_errors_of(trial);
    TrialResult result = deaths.empty() ? result_of(trial, where) : TrialResult{};
    // Only here do all the nodes do the same work at once, so that one which dies stands out.
    if (each_gpu_alone) append(result.named, gpus_that_died(deaths, trial, where));
    append(result.named, gpus_with_wrong_results(trial, job.judge(file), where));
    return result;
  };
}

std::optional<std::string> test_network_if_bypassed(const Attempt& attempt, const Hosts& hosts, Launcher& launcher,
                                                    const Job& job) {
  const auto has_nvlink_pairs = [](const Results& results) {
    return !results.fabric.empty() && !results.fabric.front().nvlink_pairs.empty();
  };
  const Results& results = attempt.results();
  if (!has_nvlink_pairs(results) && std::ranges::none_of(results.earlier_attempts, has_nvlink_pairs))
    return std::nullopt;
  const std::filesystem::path output = job.words.value("output").value_or("");
  const auto needs_another_command = [](const PartResult& row) {
    return row.id == acceptance::rules::fabric.id && row.is_gap() && !row.replaced && !row.conditions.plan_repeats_it;
  };
  if (std::ranges::none_of(job.judge(output).parts, needs_another_command)) return std::nullopt;

  std::vector<std::string> words{"collectives"};
  append(words,
         job.words.copy_of({"device", "timeout", "root", "memory-fraction"}, {"no-bind", "all-pairs", "overwrite"}));
  append(words, sweep_flags(results));
  Step step{hosts, words, {{"NCCL_MNNVL_ENABLE", "0"}}, true};
  const std::string stem = std::filesystem::path(output).replace_extension().string() + "-network";
  std::string file = job.words.has("overwrite") ? stem + ".h5" : unused_name(stem);
  step.words.set("output", file);
  // Files are judged together only if they agree on their criteria.
  const store::StoredCriteria& stored = attempt.criteria();
  for (const auto& [flag, text] : {std::pair{"policy", stored.policy},
                                   {"baseline", stored.baseline},
                                   {"order", stored.order},
                                   {"topology", stored.topology},
                                   {"waivers", stored.waivers}}) {
    if (text.empty()) continue;
    store::write_file(job.scratch / flag, text, true);
    step.words.set(flag, job.scratch / flag);
  }
  say("NVLink joins these hosts, so their network is now tested with NCCL_MNNVL_ENABLE=0");
  const std::string before = stamp_of(file);
  const StepEnd end = launcher.run(step);
  if (stamp_of(file) == before) return std::nullopt;
  Attempt network(file);
  if (!job.must_stop()) record_deaths(end.deaths, network);
  network.save();
  return file;
}

}  // namespace gpuaccept::launching
