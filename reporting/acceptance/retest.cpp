#include "reporting/acceptance/retest.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "reporting/acceptance/inputs.hpp"
#include "reporting/results/host_list.hpp"

namespace gpuaccept::acceptance {
namespace {

using HostSet = std::set<std::string>;

std::map<std::string, int> ranks_on_each_host(const Results& results) {
  std::map<std::string, int> counts;
  for (const Rank& rank : results.ranks) ++counts[rank.host];
  return counts;
}

bool is_retest_of(const Results& later, const Results& earlier) {
  const std::map<std::string, int> hosts = ranks_on_each_host(earlier);
  return earlier.from_accept() &&
         std::ranges::any_of(later.ranks, [&](const Rank& rank) { return hosts.contains(rank.host); });
}

std::vector<const Run*> in_order_of_time(const Evidence& evidence) {
  std::vector<const Run*> runs;
  runs.reserve(evidence.runs.size());
  for (const Run& run : evidence.runs) runs.push_back(&run);
  std::ranges::stable_sort(runs, {}, [](const Run* run) { return run->results.provenance.start_time; });
  return runs;
}

bool is_one_of(const std::string& id, std::initializer_list<std::string_view> ids) {
  return std::ranges::count(ids, id) > 0;
}

const TrainingTest* training_named(const Results& results, const std::string& name) {
  const auto test = std::ranges::find(results.training, name, &TrainingTest::name);
  return test == results.training.end() ? nullptr : &*test;
}

/// Of one test, or of them all.
double seconds_under_load(const Results& results, const TrainingTest* only) {
  double seconds = 0;
  for (const TrainingTest& test : results.training) {
    for (std::size_t row = 0; (only == nullptr || only == &test) && row < test.repeat_end_seconds.size();
         row += test.ranks.size()) {
      const double span = test.repeat_end_seconds[row] - test.repeat_start_seconds[row];
      seconds += span > 0 ? span : 0;
    }
  }
  return seconds;
}

struct JudgedRun {
  const Run* run;
  Verdict verdict;
};

/// What one retest does to one earlier run's checks.
class Replacer {
 public:
  Replacer(JudgedRun& first, const JudgedRun& retest, const Checks& against_first)
      : first_(first),
        before_(first.run->results),
        retest_(retest),
        now_(retest.run->results),
        against_first_(against_first) {
    const std::map<std::string, int> now = ranks_on_each_host(now_);
    for (const auto& [host, ranks] : ranks_on_each_host(before_)) {
      all_hosts_.insert(host);
      if (now.contains(host)) touched_.insert(host);
      if (now.contains(host) && now.at(host) >= ranks) covered_.insert(host);
    }
    across_hosts_ = now.size() > 1;
  }

  void apply(std::vector<Replacement>& replacements) {
    Checks standing;
    for (Check& check : first_.verdict.checks) {
      const bool held_back = falls_short(check.status) || (check.status == Status::not_measured && check.required);
      const HostSet hosts = hosts_behind(check);
      Replacement change{check.id, check.test, check.status, check.detail, first_.run->file, retest_.run->file};
      std::ranges::set_intersection(hosts, touched_, std::back_inserter(change.hosts));
      if (held_back && !change.hosts.empty()) {
        change.reason = objection_to_replacing(check, hosts);
        change.replaced = change.reason.empty();
        if (change.replaced) {
          std::erase_if(change.hosts, [&](const std::string& host) { return !covered_.contains(host); });
          change.reason = fmt::format("the retest's is {}", name_of(result_in_retest(check)));
        }
        // That a part of the hosts cannot fill a gap in the whole is no news.
        if (change.replaced || falls_short(check.status)) replacements.push_back(change);
      }
      if (!change.replaced || take_out_covered_hosts(check, hosts)) standing.push_back(std::move(check));
    }
    first_.verdict.checks = std::move(standing);
    drop_replaced_findings(replacements);
  }

 private:
  /// Its culprits; or, where it names none, all that it speaks of.
  HostSet hosts_behind(const Check& check) const {
    if (!check.hosts.empty() && !is_of_the_whole_job(check)) return {check.hosts.begin(), check.hosts.end()};
    const TrainingTest* test = training_named(before_, check.test);
    if (test == nullptr) return all_hosts_;
    HostSet hosts;
    for (const int rank : test->ranks) hosts.insert(before_.ranks[rank].host);
    return hosts;
  }

  /// These end a job, so the other hosts' tests were cut short too.
  static bool is_of_the_whole_job(const Check& check) {
    return is_one_of(check.id, {"gpu_present", "completion", "communication", "plan"});
  }

  /// The worst of the retest's checks that repeat this one; `not_applicable` without any.
  Status result_in_retest(const Check& check) const {
    const TrainingTest* test = training_named(before_, check.test);
    const bool of_single_gpus = is_one_of(check.id, {"utilization", "memory_growth", "integrity"});
    Status worst = Status::not_applicable;
    for (const Check& again : retest_.verdict.checks) {
      const TrainingTest* repeat = training_named(now_, again.test);
      if (again.id != check.id ||
          (check.id == "integrity" && check.test.empty() != again.test.empty() && test == nullptr))
        continue;
      if (test != nullptr && check.id != "integrity" &&
          (repeat == nullptr || !analysis::workload_difference(test->workload, repeat->workload).empty() ||
           (!of_single_gpus && repeat->world_size() < test->world_size()))) {
        continue;
      }
      if (gravity(again.status) > gravity(worst)) worst = again.status;
    }
    return worst;
  }

  std::string objection_to_retest() const {
    const auto is_drill = [](const Event& event) { return event.kind == EventKind::drill; };
    const auto is_full = [](const TrainingTest& test) { return test.workload.size == "full"; };
    if (!now_.complete) return "the retest did not finish";
    if (std::ranges::any_of(now_.events, is_drill)) return "the retest is a drill";
    if (std::ranges::any_of(before_.ranks, &Rank::has_gpu) && !std::ranges::all_of(now_.ranks, &Rank::has_gpu))
      return "the retest used no GPU";
    if (std::ranges::any_of(before_.training, is_full) && !std::ranges::all_of(now_.training, is_full))
      return "the retest trained a tiny model";
    return "";
  }

  /// Empty when the retest can stand in for the check on the hosts that it covered.
  std::string objection_to_replacing(const Check& check, const HostSet& hosts) const {
    if (check.id == "representative") return "no retest makes up for it";
    if (std::string objection = objection_to_retest(); !objection.empty()) return objection;
    const auto is_covered = [&](const std::string& host) { return covered_.contains(host); };
    if (std::ranges::none_of(hosts, is_covered)) return "the retest had fewer ranks on these hosts";
    if ((check.hosts.empty() || is_of_the_whole_job(check)) && !std::ranges::all_of(hosts, is_covered)) {
      return "it must be rerun on all of " + slurm_host_list({hosts.begin(), hosts.end()});
    }
    if (check.across_hosts && !across_hosts_) return "it must be rerun across hosts: add some good ones";
    if (check.id == "plan" &&
        (before_.plan.toml != now_.plan.toml || now_.plan.tests.size() < before_.plan.tests.size())) {
      return "the retest had another plan";
    }
    if (check.id == "inventory" && before_.inventory.expected_gpus && !now_.inventory.expected_gpus) {
      return "the retest was given no --expect-gpus";
    }
    const Status again = result_in_retest(check);
    if (again == Status::not_applicable || again == Status::not_measured) {
      return check.test.empty() ? "the retest did not measure it"
                                : "the retest did not measure it on that workload and as many GPUs";
    }
    const auto held_to_first = [&](const Check& each) {
      return each.id == check.id && (each.across_hosts || !check.across_hosts);
    };
    if (falls_short(check.status) && is_one_of(check.id, {"straggler", "slow_group", "fabric"}) &&
        covered_.size() < all_hosts_.size() && std::ranges::none_of(against_first_, held_to_first)) {
      return "the retest's figures cannot be compared with the first run's: use the same plan";
    }
    // Heat, leaks and rare errors take time to show.
    constexpr double long_enough_seconds = 600;
    const double needed =
        std::min(seconds_under_load(before_, training_named(before_, check.test)) / 2, long_enough_seconds);
    if (is_one_of(check.id, {"temperature", "hardware_errors", "step_drift", "memory_growth", "stability"}) &&
        seconds_under_load(now_, nullptr) < needed) {
      return fmt::format("the retest must train for {:.0f} s or more", needed);
    }
    return "";
  }

  /// Returns whether anything is left of the check.
  bool take_out_covered_hosts(Check& check, const HostSet& hosts) const {
    std::erase_if(check.hosts, [&](const std::string& host) { return covered_.contains(host); });
    std::erase_if(check.ranks, [&](int rank) {
      return rank < std::ssize(before_.ranks) && covered_.contains(before_.ranks[rank].host);
    });
    if (!check.hosts.empty()) {
      check.detail += "; it still stands for " + slurm_host_list(check.hosts);
      return true;
    }
    const bool named_none = hosts == hosts_behind(check) && std::ranges::includes(covered_, hosts);
    if (check.clears_the_rest || named_none || !check.required) return false;
    check = {.id = check.id,
             .test = check.test,
             .required = true,
             .detail = "its culprits were retested, but the first run did not clear all the other hosts",
             .advice = "Rerun the acceptance on all the hosts."};
    return true;
  }

  void drop_replaced_findings(const std::vector<Replacement>& replacements) {
    std::erase_if(first_.verdict.findings, [&](Finding& finding) {
      const bool replaced = std::ranges::any_of(replacements, [&](const Replacement& change) {
        return change.replaced && change.id == finding.check && change.file == first_.run->file &&
               change.retest_file == retest_.run->file;
      });
      if (!replaced) return false;
      if (finding.hosts.empty()) return covered_.size() == all_hosts_.size();
      std::erase_if(finding.hosts, [&](const std::string& host) { return covered_.contains(host); });
      return finding.hosts.empty();
    });
  }

  JudgedRun& first_;
  const Results& before_;
  const JudgedRun& retest_;
  const Results& now_;
  const Checks& against_first_;
  HostSet all_hosts_, touched_, covered_;
  bool across_hosts_ = false;
};

/// Two hosts by themselves have no peers to hold their link to, and the first run gives them some.
void add_checks_against_first(Checks& checks, const Checks& against_first) {
  for (const Check& added : against_first) {
    std::erase_if(checks, [&](const Check& own) {
      const bool lacks_peers = own.status == Status::not_applicable ||
                               (own.status == Status::not_measured && own.clears_the_rest && added.across_hosts);
      return own.id == added.id && own.test == added.test && lacks_peers;
    });
    checks.push_back(added);
  }
}

void add_to_whole(Verdict& whole, JudgedRun& part, const std::string& mark) {
  const std::set<std::string> trained = [&] {
    std::set<std::string> names;
    for (TestFigures& test : part.verdict.tests) names.insert(std::exchange(test.name, test.name + mark));
    return names;
  }();
  for (Check& check : part.verdict.checks) {
    if (trained.contains(check.test)) check.test += mark;
    check.detail.insert(0, part.run->file + ": ");
    whole.checks.push_back(std::move(check));
  }
  whole.tests.insert(whole.tests.end(), part.verdict.tests.begin(), part.verdict.tests.end());
  for (const Finding& finding : part.verdict.findings) merge_finding(whole.findings, finding);
}

}  // namespace

bool has_retest(const Evidence& evidence) {
  const std::vector<const Run*> runs = in_order_of_time(evidence);
  for (auto later = runs.begin(); later != runs.end(); ++later) {
    if (std::any_of(runs.begin(), later, [&](const Run* run) { return is_retest_of((*later)->results, run->results); }))
      return true;
  }
  return false;
}

Verdict judge_with_retests(const Evidence& evidence, const Criteria& criteria,
                           const std::function<Verdict(const Evidence&)>& judge_alone) {
  Verdict whole{.scope = Scope::acceptance, .inputs = inputs_of(evidence), .overrides = criteria.policy.overrides()};
  std::vector<JudgedRun> judged;
  for (const Run* run : in_order_of_time(evidence)) {
    JudgedRun latest{run, judge_alone({.runs = {*run}})};
    const auto is_retested = [&](const JudgedRun& earlier) { return is_retest_of(run->results, earlier.run->results); };
    // The earliest has the most hosts to be held to. An earlier retest may have had only the faulty ones.
    Checks against_first;
    if (const auto first = std::ranges::find_if(judged, is_retested); first != judged.end()) {
      against_first = check_against_first_run(run->results, first->run->results, criteria.policy);
      add_checks_against_first(latest.verdict.checks, against_first);
    }
    for (JudgedRun& earlier : judged) {
      if (is_retested(earlier)) Replacer(earlier, latest, against_first).apply(whole.replacements);
    }
    judged.push_back(std::move(latest));
  }
  for (std::size_t at = 0; at < judged.size(); ++at)
    add_to_whole(whole, judged[at], at == 0 ? "" : fmt::format("#{}", at + 1));

  // Logs and summaries carry no date that could be trusted, so no retest replaces what they show.
  Verdict others = judge_alone({{}, evidence.summaries, evidence.logs, evidence.gpu_name, evidence.surveys});
  std::erase_if(others.checks, [](const Check& check) { return check.id == "evidence"; });
  whole.checks.insert(whole.checks.end(), others.checks.begin(), others.checks.end());
  whole.energy = std::move(others.energy);
  whole.tests.insert(whole.tests.end(), others.tests.begin(), others.tests.end());
  for (const Finding& finding : others.findings) merge_finding(whole.findings, finding);
  for (const Check& check : whole.checks) {
    if (check.required && check.status == Status::not_measured &&
        std::ranges::count(whole.not_checked, check.id) == 0) {
      whole.not_checked.push_back(check.id);
    }
  }
  return whole;
}

}  // namespace gpuaccept::acceptance
