// The speed of nccl-tests' runs: each by itself, then among the runs that are like it, and then whom that blames.
#include <map>
#include <memory>
#include <tuple>

#include "reporting/rules/helpers.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/rules/network/nccl_tests.hpp"
#include "reporting/rules/network/nccl_tests_rates.hpp"
#include "reporting/rules/peers.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

/// A run, and the worst of what was found of it.
struct TimedRun {
  const NcclTestsRun* run;
  const std::string* file;
  Status status = Status::not_measured;
  std::unique_ptr<PartResult> row;  ///< null while nothing could be judged

  /// Of equally bad rows the first stays.
  void keep(PartResult found) {
    if (row && severity(found.status) <= severity(status)) return;
    status = found.status;
    row = std::make_unique<PartResult>(std::move(found));
  }
};
using LikeRuns = std::vector<TimedRun>;

std::string operation_of(const NcclTestsRun& run) {
  return run.collective ? collective_text(*run.collective) : run.program.empty() ? "collective" : run.program;
}

/// "the all-reduce on n1, n2 (pairs.txt:17)"
std::string subject_of(const TimedRun& timed) {
  const NcclTestsRun& run = *timed.run;
  const std::string where = run.hosts.empty()      ? ""
                            : run.hosts.size() > 2 ? " on " + counted(run.hosts.size(), "host")
                                                   : " on " + joined(run.hosts, " and ");
  return fmt::format("the {}{} ({}:{})", operation_of(run), where, *timed.file, run.line_number);
}

/// In bytes a second.
double rate_at_size(const NcclTestsRun& run, std::int64_t bytes) {
  const double rate = std::ranges::find(run.curve, bytes, &NcclTestsRun::Point::bytes)->bus_gb_per_second;
  return std::max(rate, 0.005) * 1e9;  // the table rounds to 0.01
}

/// Gives the doubt about these runs' peers, if there is any. Runs on the same hosts are repeats of one part.
std::optional<PartResult> compare_at(std::int64_t bytes, const std::vector<TimedRun*>& runs, const Policy& policy) {
  const Thresholds thresholds = link_thresholds(policy, false);
  std::map<std::vector<std::string>, std::vector<double>> repeats_by_hosts;
  for (const TimedRun* timed : runs) repeats_by_hosts[timed->run->hosts].push_back(rate_at_size(*timed->run, bytes));
  // Runs that name no host, or that are all on the same hosts, have only each other to be compared with.
  const bool one_part = repeats_by_hosts.size() == 1;
  std::vector<analysis::Rate> parts;
  for (const auto& [hosts, repeats] : repeats_by_hosts) {
    if (one_part) {
      for (const double rate : repeats) parts.push_back({rate});
    } else {
      parts.push_back(analysis::best_of_repeats(repeats));
    }
  }
  const analysis::PeerGroupRate peers = analysis::find_peers(parts, peer_rules(policy, thresholds));
  for (TimedRun* timed : runs) {
    const NcclTestsRun& run = *timed->run;
    const double rate = rate_at_size(run, bytes);
    const analysis::PeerComparison own = peers.compare({rate});
    if (!stands_out(own, thresholds)) continue;
    // The same hosts did well in another run, perhaps with other settings.
    const bool kept_pace = !stands_out(peers.compare({std::ranges::max(repeats_by_hosts.at(run.hosts))}), thresholds);
    const bool doubtful = kept_pace;
    PartResult row{.unit = "fraction", .detail = describe_shortfall(rate, {own.peers_rate})};
    grade(row, own.shortfall, doubtful ? Thresholds{thresholds.back()} : thresholds);
    if (falls_short(row.status)) timed->keep(std::move(row));
  }
  return doubt_about(peers, fmt::format("the {} of nccl-tests", operation_of(*runs.front()->run)), [&](std::size_t at) {
    const std::vector<std::string> hosts = keys_of(repeats_by_hosts)[one_part ? 0 : at];
    return hosts.empty() ? std::string("hosts that it does not name") : short_list(hosts, 2);
  });
}

/// At the largest size that most of them have; and then those that lack it, in the same way. Gives the doubts about
/// their peers.
Grades compare_like_runs(LikeRuns& runs, const Policy& policy) {
  Grades doubts;
  constexpr int most_rounds = 8;
  const double least_bytes = policy.value(link_limits::least_message) * 0x1p20;
  std::vector<TimedRun*> left = transformed(runs, [](TimedRun& timed) { return &timed; });
  for (int round = 0; round < most_rounds; ++round) {
    std::map<std::int64_t, std::size_t, std::greater<>> runs_by_size;
    for (const TimedRun* timed : left) {
      for (const NcclTestsRun::Point& point : timed->run->curve) {
        if (analysis::reaches_size(point.bytes, least_bytes)) ++runs_by_size[point.bytes];
      }
    }
    const auto enough = [&](const auto& size) { return 2 * size.second > left.size(); };
    auto size = std::ranges::find_if(runs_by_size, enough);
    if (size == runs_by_size.end())
      size = std::ranges::max_element(runs_by_size, {}, [](const auto& each) { return each.second; });
    if (size == runs_by_size.end() || size->second < 2) break;
    const auto has_it = [&](const TimedRun* timed) {
      return std::ranges::count(timed->run->curve, size->first, &NcclTestsRun::Point::bytes) > 0;
    };
    std::vector<TimedRun*> peers;
    std::ranges::copy_if(left, std::back_inserter(peers), has_it);
    doubts.add(compare_at(size->first, peers, policy));
    std::erase_if(left, has_it);
  }
  return doubts;
}

/// `slow` has the worst first.
Grades rows_of_slow_runs(const std::vector<const TimedRun*>& slow, const LikeRuns& runs, const Criteria& criteria) {
  std::vector<HostTrial> trials;
  for (const TimedRun& timed : runs) {
    if (timed.row) trials.push_back({&timed.run->hosts, falls_short(timed.status)});
  }
  const HostsAtFault at_fault = hosts_at_fault(trials, criteria.policy, &criteria.topology);
  const auto is_named = [&](const std::string& host) { return at_fault.names(host); };
  std::map<std::string, bool> fails_by_host;
  std::map<std::size_t, Status> status_by_switch;
  std::optional<Status> unexplained;
  std::vector<std::string> clauses;
  for (const TimedRun* timed : slow) {
    clauses.push_back(subject_of(*timed) + " " + timed->row->detail);
    if (const auto known = at_fault.switch_of_trial.find(timed->run->hosts); known != at_fault.switch_of_trial.end()) {
      status_by_switch.try_emplace(known->second, timed->status);
    } else if (!unexplained && std::ranges::none_of(timed->run->hosts, is_named)) {
      unexplained = timed->status;
    }
    for (const std::string& host : timed->run->hosts) {
      if (is_named(host)) fails_by_host[host] |= timed->status == Status::fail && at_fault.sure.contains(host);
    }
  }
  PartResult row = *slow.front()->row;
  row.detail =
      fmt::format("in nccl-tests, {}{}",
                  runs.size() > 1 ? fmt::format("{} of {} like runs are slow: ", slow.size(), runs.size()) : "",
                  first_few(clauses));
  Grades grades;
  for (const auto& [host, fails] : fails_by_host) {
    row.status = fails ? Status::fail : Status::warn;
    row.part = part_of_host(host);
    row.advice =
        "The slow runs point at these hosts. Run 'gpuaccept collectives' on them with a good host: it names the "
        "adapter or the link.";
    grades.add(row);
  }
  for (const auto& [place, status] : status_by_switch) {
    row.status = status;
    row.part = at_fault.switches[place];
    row.advice = fmt::format("Drain nothing for this. The slow runs all cross {}: check those uplinks.", row.part.name);
    grades.add(row);
  }
  // A run that fails is a failure of the links that it used, also where its hosts are only likely to be at fault.
  if (slow.front()->status == Status::fail && !grades.has(Status::fail)) unexplained = Status::fail;
  if (!unexplained) return grades;
  row.status = *unexplained;
  row.part = {.kind = Part::Kind::fleet, .name = "the links that nccl-tests used"};
  row.advice =
      "A slow run alone does not show which of its hosts or links is at fault, so drain nothing for it. Rerun it with "
      "NCCL_DEBUG=INFO and give that log here, or run 'gpuaccept collectives' on its hosts.";
  grades.add(row);
  return grades;
}

/// A sweep over the number of GPUs starts from one, so only a host that was in no larger run is left untested.
PartResult row_of_lone_runs(const LikeRuns& lone, const std::set<std::string>& joined_hosts) {
  const auto untested = [&](const TimedRun& timed) {
    return timed.run->hosts.empty() || !joined_hosts.contains(timed.run->hosts.front());
  };
  const auto first = std::ranges::find_if(lone, untested);
  return {.required = first != lone.end(),
          .detail = fmt::format("{} of nccl-tests had one rank, and so tested no link; the first is {}",
                                counted(lone.size(), "run"), subject_of(first == lone.end() ? lone.front() : *first)),
          .advice = first == lone.end() ? ""
                                        : "The launcher did not join the processes. Build nccl-tests with MPI=1, and "
                                          "start it with mpirun or 'srun --mpi=pmix'."};
}

}  // namespace

Grades speed_in_nccl_tests(const Case& the_case) {
  std::vector<const NcclTestsRun*> all;
  std::map<std::tuple<std::string, std::string, std::size_t, int, int>, LikeRuns> by_shape;
  LikeRuns lone;
  std::set<std::string> joined_hosts;
  for (const InputSummary& input : the_case.evidence.logs.inputs) {
    if (!input.nccl_tests) continue;
    for (const NcclTestsRun& run : input.nccl_tests->runs) {
      if (run.ranks > 0 && run.ranks <= run.groups) {
        lone.push_back({&run, &input.file});
        continue;
      }
      all.push_back(&run);
      joined_hosts.insert(run.hosts.begin(), run.hosts.end());
      by_shape[{operation_of(run), run.gpu_name, run.hosts.size(), run.ranks, run.groups}].push_back(
          {&run, &input.file});
    }
  }
  NcclTestsStandards standards(all, the_case);
  Grades grades;
  std::vector<std::string> passed;
  std::vector<std::string> unjudged;
  for (auto& [shape, runs] : by_shape) {
    for (TimedRun& timed : runs) {
      for (PartResult& row : standards.judge(*timed.run).rows) timed.keep(std::move(row));
    }
    // A gather and a scatter print the same table, so runs that nothing identifies are not each other's peers.
    const NcclTestsRun& first = *runs.front().run;
    if (first.ranks > 0 && (first.collective || !first.program.empty()))
      grades.add(compare_like_runs(runs, the_case.criteria.policy));
    std::vector<const TimedRun*> slow;
    for (const TimedRun& timed : runs) {
      if (falls_short(timed.status)) slow.push_back(&timed);
      if (timed.status == Status::pass)
        passed.push_back(passed.empty() ? subject_of(timed) + " " + timed.row->detail : "");
      if (!timed.row) unjudged.push_back(subject_of(timed));
    }
    std::ranges::stable_sort(slow, std::greater(), [](const TimedRun* timed) { return severity(timed->status); });
    if (!slow.empty()) grades.add(rows_of_slow_runs(slow, runs, the_case.criteria));
    runs = LikeRuns();
  }
  if (!passed.empty()) grades.add({.status = Status::pass, .detail = first_few(passed, 1)});
  if (!unjudged.empty())
    grades.add({.detail = "no message is large enough to judge the speed of " + short_list(unjudged, 1)});
  if (!lone.empty()) grades.add(row_of_lone_runs(lone, joined_hosts));
  return grades;
}

}  // namespace gpuaccept::acceptance
