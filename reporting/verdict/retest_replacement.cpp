#include <algorithm>

#include <fmt/format.h>

#include "reporting/text/host_list.hpp"
#include "reporting/verdict/retest.hpp"

namespace gpuaccept::acceptance {
namespace {

using HostSet = std::set<std::string>;

bool is_one_of(const std::string& id, std::initializer_list<std::string_view> ids) {
  return std::ranges::count(ids, id) > 0;
}

const TrainingTest* training_named(const Results& results, const std::string& name) {
  const auto test = std::ranges::find(results.training, name, &TrainingTest::name);
  return test == results.training.end() ? nullptr : &*test;
}

bool same_workload(const TrainingTest& one, const TrainingTest& other) {
  return analysis::workload_difference(one.workload, other.workload).empty();
}

/// In the tests that train what one of `like` does.
double seconds_under_load(std::span<const TrainingTest> tests, std::span<const TrainingTest> like) {
  double seconds = 0;
  for (const TrainingTest& test : tests) {
    if (std::ranges::none_of(like, [&](const TrainingTest& other) { return same_workload(test, other); })) continue;
    for (std::size_t row = 0; row < test.repeat_end_seconds.size(); row += test.ranks.size()) {
      const double span = test.repeat_end_seconds[row] - test.repeat_start_seconds[row];
      seconds += span > 0 ? span : 0;
    }
  }
  return seconds;
}

bool is_of_collectives(const Check& check, const Results& results) {
  return check.id == "integrity" &&
         (results.sweeps_only() || std::ranges::count(results.fabric, check.test, &FabricTest::name) > 0);
}

std::map<std::string, std::vector<const Rank*>> ranks_by_host(const Results& results) {
  std::map<std::string, std::vector<const Rank*>> ranks;
  for (const Rank& rank : results.ranks) ranks[rank.host].push_back(&rank);
  return ranks;
}

/// A new board has the old one's address, and a guest that was made anew has neither, so driving all that there are
/// will do too.
bool drives_the_same_gpus(const std::vector<const Rank*>& before, const std::vector<const Rank*>& now,
                          const Inventory& inventory) {
  if (now.size() < before.size()) return false;
  const auto driven = [&](const Rank* then) {
    return std::ranges::any_of(now, [&](const Rank* rank) {
      return rank->gpu_uuid == then->gpu_uuid || (!rank->pci_address.empty() && rank->pci_address == then->pci_address);
    });
  };
  const auto host = std::ranges::find(inventory.hosts, now.front()->host, &HostInventory::host);
  return std::ranges::all_of(before, driven) || (host != inventory.hosts.end() && host->gpus.size() == now.size());
}

/// What one retest does to one earlier run's checks.
class Replacer {
 public:
  Replacer(JudgedRun& first, const JudgedRun& retest, const Checks& against_first)
      : first_(first),
        before_(first.run->results),
        retest_(retest),
        now_(retest.run->results),
        against_first_(against_first) {
    const auto now = ranks_by_host(now_);
    for (const auto& [host, ranks] : ranks_by_host(before_)) {
      all_hosts_.insert(host);
      if (now.contains(host)) touched_.insert(host);
      if (now.contains(host) && drives_the_same_gpus(ranks, now.at(host), now_.inventory)) covered_.insert(host);
    }
    across_hosts_ = now.size() > 1;
  }

  void apply(std::vector<Replacement>& replacements) {
    Checks standing = judge_inventory_again(replacements);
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
  /// Much of it compares hosts, and counts them all. So the whole fleet is judged again, with these hosts as they are
  /// now.
  Checks judge_inventory_again(std::vector<Replacement>& replacements) {
    if (!objection_to_retest().empty()) return {};
    Results& fleet = first_.fleet;
    std::vector<std::string> renewed;
    for (HostInventory& host : fleet.inventory.hosts) {
      const auto now = std::ranges::find(now_.inventory.hosts, host.host, &HostInventory::host);
      if (now == now_.inventory.hosts.end() || !covered_.contains(host.host)) continue;
      host = *now;
      renewed.push_back(host.host);
    }
    if (renewed.empty()) return {};
    Results merged{.inventory = std::move(fleet.inventory)};
    for (const Results* source : std::array<const Results*, 2>{&fleet, &now_}) {
      for (std::size_t rank = 0; rank < source->ranks.size(); ++rank) {
        if ((std::ranges::count(renewed, source->ranks[rank].host) > 0) != (source == &now_)) continue;
        merged.ranks.push_back(source->ranks[rank]);
        merged.telemetry.push_back(rank < source->telemetry.size() ? source->telemetry[rank] : RankTelemetry{});
      }
    }
    fleet = std::move(merged);
    Checks again = judge_inventory(fleet);
    Status now = Status::pass;
    for (Check& check : again) {
      check.ranks.clear();  // they are no one run's
      const bool about_them =
          check.hosts.empty() || std::ranges::find_first_of(check.hosts, renewed) != check.hosts.end();
      if (about_them && gravity(check.status) > gravity(now)) now = check.status;
    }
    std::erase_if(first_.verdict.checks, [&](const Check& check) {
      if (check.id != "inventory") return false;
      if (falls_short(check.status) &&
          (check.hosts.empty() || std::ranges::find_first_of(check.hosts, renewed) != check.hosts.end())) {
        replacements.push_back({check.id, "", check.status, check.detail, first_.run->file, retest_.run->file, renewed,
                                true, fmt::format("beside the other hosts, the retest's is {}", name_of(now))});
      }
      return true;
    });
    return again;
  }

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
    const bool of_single_gpus = is_one_of(check.id, {"utilization", "memory_growth"});
    Status worst = Status::not_applicable;
    for (const Check& again : retest_.verdict.checks) {
      const TrainingTest* repeat = training_named(now_, again.test);
      if (again.id != check.id || is_of_collectives(again, now_) != is_of_collectives(check, before_)) continue;
      // A larger test has laxer limits, and a smaller one less to go wrong.
      if (test != nullptr && check.id != "integrity" &&
          (repeat == nullptr || !same_workload(*test, *repeat) ||
           (!of_single_gpus && repeat->world_size() != test->world_size()))) {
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

  bool repeats_the_plan() const {
    return now_.from_accept() &&
           std::ranges::all_of(before_.plan.tests,
                               [&](const PlannedTest& planned) {
                                 const auto as_long = [&](const PlannedTest& each) {
                                   return each.row == planned.row && each.unfit.empty() &&
                                          each.seconds >= planned.seconds;
                                 };
                                 return !planned.unfit.empty() || std::ranges::any_of(now_.plan.tests, as_long);
                               }) &&
           std::ranges::all_of(before_.training, [&](const TrainingTest& test) {
             return seconds_under_load(now_.training, {&test, 1}) >= seconds_under_load({&test, 1}, {&test, 1}) * 0.9;
           });
  }

  /// Empty when the retest can stand in for the check on the hosts that it covered.
  std::string objection_to_replacing(const Check& check, const HostSet& hosts) const {
    if (check.id == "inventory" && now_.inventory.hosts.empty()) return "the retest took no inventory: use 'accept'";
    if (now_.sweeps_only() && !is_one_of(check.id, {"fabric", "transport"}) && !is_of_collectives(check, before_)) {
      return "the retest trained nothing";
    }
    if (check.id == "representative") return "no retest makes up for it";
    if (std::string objection = objection_to_retest(); !objection.empty()) return objection;
    const auto is_covered = [&](const std::string& host) { return covered_.contains(host); };
    if (std::ranges::none_of(hosts, is_covered)) return "the retest did not drive the same GPUs of these hosts";
    if ((check.hosts.empty() || is_of_the_whole_job(check)) && !std::ranges::all_of(hosts, is_covered)) {
      return "it must be rerun on all of " + slurm_host_list({hosts.begin(), hosts.end()});
    }
    if (check.across_hosts && !across_hosts_) return "it must be rerun across hosts: add some good ones";
    if (is_of_the_whole_job(check) && !repeats_the_plan()) return "the retest must run the whole plan, for as long";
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
    const bool has_good_peer =
        std::ranges::any_of(covered_, [&](const std::string& host) { return !hosts.contains(host); });
    if (falls_short(check.status) && check.id == "integrity" && !is_of_collectives(check, before_) && !has_good_peer &&
        covered_.size() < all_hosts_.size() && std::ranges::none_of(against_first_, held_to_first)) {
      return "the retest's fingerprints cannot be compared with the first run's: add a good host";
    }
    // Heat, leaks and rare errors take time to show, and the load that showed them.
    constexpr double long_enough_seconds = 600;
    const TrainingTest* test = training_named(before_, check.test);
    const std::span<const TrainingTest> then = test == nullptr ? std::span(before_.training) : std::span(test, 1);
    const double needed = std::min(seconds_under_load(then, then) / 2, long_enough_seconds);
    if (is_one_of(check.id, {"temperature", "hardware_errors", "step_drift", "memory_growth", "stability"}) &&
        seconds_under_load(now_.training, then) < needed) {
      return fmt::format("the retest must train the same workload for {:.0f} s or more", needed);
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

}  // namespace

void replace_checks(JudgedRun& first, const JudgedRun& retest, const Checks& against_first,
                    std::vector<Replacement>& replacements) {
  Replacer(first, retest, against_first).apply(replacements);
}

}  // namespace gpuaccept::acceptance
