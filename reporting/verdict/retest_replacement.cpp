#include <fmt/format.h>

#include "reporting/rules/all_rules.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

using HostSet = std::set<std::string>;

const RetestRule& retest_rule_of(const Check& check) {
  static const RetestRule without_a_rule{Redo::never, Load::any};
  const Rule* rule = find_rule(check.id);
  return rule == nullptr ? without_a_rule : rule->retest;
}

bool same_workload(const TrainingTest& one, const TrainingTest& other) {
  return analysis::workload_difference(one.workload, other.workload).empty();
}

/// In the tests that train what one of `like` does.
double seconds_under_load(std::span<const TrainingTest> tests, std::span<const TrainingTest> like) {
  double seconds = 0;
  for (const TrainingTest& test : tests) {
    if (std::ranges::none_of(like, [&](const TrainingTest& other) { return same_workload(test, other); })) continue;
    const std::size_t planned_rows = (test.repeats() - test.further_repeats) * test.ranks.size();
    for (std::size_t row = 0; row < std::min(planned_rows, test.repeat_end_seconds.size()); row += test.ranks.size()) {
      const double span = test.repeat_end_seconds[row] - test.repeat_start_seconds[row];
      seconds += span > 0 ? span : 0;
    }
  }
  return seconds;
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
  }

  void apply(std::vector<Replacement>& replacements) {
    Checks remaining = judge_inventory_again(replacements);
    for (Check& check : first_.verdict.checks) {
      const bool held_back = falls_short(check.status) || (check.status == Status::not_measured && check.required);
      const HostSet hosts = hosts_behind(check);
      Replacement change = replacement_of(check);
      std::ranges::set_intersection(hosts, touched_, std::back_inserter(change.hosts));
      if (held_back && !change.hosts.empty()) {
        change.reason = objection_to_replacing(check, hosts);
        change.replaced = change.reason.empty();
        if (change.replaced) {
          std::erase_if(change.hosts, [&](const std::string& host) { return !covered_.contains(host); });
          change.reason = fmt::format("the retest's is {}", name_of(result_in_retest(check)));
        }
        // A refusal is listed only for a warning or a failure. A check that was merely unmeasured stays so in silence.
        if (change.replaced || falls_short(check.status)) replacements.push_back(change);
      }
      if (!change.replaced || take_out_covered_hosts(check, hosts)) remaining.push_back(std::move(check));
    }
    first_.verdict.checks = std::move(remaining);
    drop_replaced_findings(replacements);
  }

 private:
  Replacement replacement_of(const Check& check) const {
    return {check.id, check.test, check.status, check.detail, first_.run->file, retest_.run->file};
  }

  /// Much of the inventory's rule compares hosts, and counts them all. So the whole fleet is judged again, with the
  /// retested hosts as they are now. Returns the new checks, and takes the old ones out.
  Checks judge_inventory_again(std::vector<Replacement>& replacements) {
    if (!objection_to_retest().empty()) return {};
    const std::vector<std::string> renewed = first_.fleet.renew(FleetInventory(now_, {}), covered_);
    if (renewed.empty()) return {};
    const auto is_about_them = [&](const Check& check) {
      const std::vector<std::string> hosts = check.hosts();
      return hosts.empty() || std::ranges::find_first_of(hosts, renewed) != hosts.end();
    };
    Checks again = stamped(judge_inventory(first_.fleet), rules::inventory, first_.run->file);
    Status now = Status::pass;
    for (Check& check : again) {
      for (Part& part : check.parts) part.ranks.clear();  // they are no one run's
      if (is_about_them(check)) now = graver(now, check.status);
    }
    const auto is_of_inventory = [](const Check& check) { return retest_rule_of(check).redo == Redo::inventory; };
    for (const Check& check : first_.verdict.checks) {
      if (!is_of_inventory(check) || !falls_short(check.status) || !is_about_them(check)) continue;
      Replacement& change = replacements.emplace_back(replacement_of(check));
      change.hosts = renewed;
      change.replaced = true;
      change.reason = fmt::format("beside the other hosts, the retest's is {}", name_of(now));
    }
    std::erase_if(first_.verdict.checks, is_of_inventory);
    return again;
  }

  /// Whether it can be replaced on its culprits alone.
  static bool is_about_its_culprits(const Check& check) {
    return !check.hosts().empty() && retest_rule_of(check).redo != Redo::whole_plan;
  }

  /// Its culprits; or else all the hosts that it speaks of.
  HostSet hosts_behind(const Check& check) const {
    if (is_about_its_culprits(check)) {
      const std::vector<std::string> hosts = check.hosts();
      return {hosts.begin(), hosts.end()};
    }
    const TrainingTest* test = training_named(before_, check.test);
    if (test == nullptr) return all_hosts_;
    HostSet hosts;
    for (const int rank : test->ranks) hosts.insert(before_.ranks[rank].host);
    return hosts;
  }

  /// Whether one of the retest's checks does the work of this one.
  bool repeats(const Check& again, const Check& check) const {
    if (again.id != check.id || again.of_collectives != check.of_collectives) return false;
    const Redo redo = retest_rule_of(check).redo;
    const TrainingTest* test = training_named(before_, check.test);
    if (test == nullptr || redo == Redo::any_training) return true;
    const TrainingTest* repeat = training_named(now_, again.test);
    if (repeat == nullptr || !same_workload(*test, *repeat)) return false;
    // A larger test has laxer limits, and a smaller one less to go wrong.
    return redo == Redo::same_workload || repeat->world_size() == test->world_size();
  }

  /// The worst of the retest's checks that repeat this one; `not_applicable` without any.
  Status result_in_retest(const Check& check) const {
    Status worst = Status::not_applicable;
    for (const Check& again : retest_.verdict.checks) {
      if (repeats(again, check)) worst = graver(worst, again.status);
    }
    return worst;
  }

  /// Why the retest can replace nothing at all; empty when it can.
  std::string objection_to_retest() const {
    const auto is_full = [](const TrainingTest& test) { return test.workload.size == "full"; };
    if (!now_.complete) return "the retest did not finish";
    if (first_event(now_, EventKind::drill) != nullptr) return "the retest is a drill";
    if (!on_cpus(before_.ranks) && !std::ranges::all_of(now_.ranks, &Rank::has_gpu)) return "the retest used no GPU";
    if (std::ranges::any_of(before_.training, is_full) && !std::ranges::all_of(now_.training, is_full))
      return "the retest trained a tiny model";
    return "";
  }

  bool repeats_the_plan() const {
    const auto is_planned_again = [&](const PlannedTest& planned) {
      return !planned.unfit.empty() || std::ranges::any_of(now_.plan.tests, [&](const PlannedTest& each) {
        return each.row == planned.row && each.unfit.empty() && each.seconds >= planned.seconds;
      });
    };
    const auto ran_as_long = [&](const TrainingTest& test) {
      const std::span then(&test, 1);
      return seconds_under_load(now_.training, then) >= 0.9 * seconds_under_load(then, then);
    };
    return now_.from_accept() && std::ranges::all_of(before_.plan.tests, is_planned_again) &&
           std::ranges::all_of(before_.training, ran_as_long);
  }

  /// Whether the retested hosts were compared only with each other, where the check's rule asks for more.
  bool lacks_peers(const Check& check, const HostSet& hosts) const {
    const FirstRunAsPeers& peers = retest_rule_of(check).peers;
    if (!peers.compare || !falls_short(check.status) || check.of_collectives || covered_ == all_hosts_) return false;
    if (peers.good_host_will_do && !std::ranges::includes(hosts, covered_)) return false;
    return std::ranges::none_of(against_first_, [&](const Check& each) {
      return each.id == check.id && (each.across_hosts || !check.across_hosts);
    });
  }

  /// Heat, leaks and rare errors take time to show, and the load that showed them.
  std::string objection_to_load(const Check& check) const {
    constexpr double long_enough_seconds = 600;
    const TrainingTest* test = training_named(before_, check.test);
    const std::span<const TrainingTest> then = test == nullptr ? std::span(before_.training) : std::span(test, 1);
    const double needed = std::min(seconds_under_load(then, then) / 2, long_enough_seconds);
    if (seconds_under_load(now_.training, then) >= needed) return "";
    return fmt::format("the retest must train the same workload for {:.0f} s or more", needed);
  }

  /// Empty when the retest can stand in for the check on the hosts that it covered.
  std::string objection_to_replacing(const Check& check, const HostSet& hosts) const {
    const RetestRule& rule = retest_rule_of(check);
    if (rule.redo == Redo::inventory && now_.inventory.hosts.empty())
      return "the retest took no inventory: use 'accept'";
    if (now_.sweeps_only() && rule.redo != Redo::collectives && !check.of_collectives)
      return "the retest trained nothing";
    if (rule.redo == Redo::never) return "no retest can replace it; run the acceptance again";
    if (std::string objection = objection_to_retest(); !objection.empty()) return objection;
    if (std::ranges::none_of(hosts, [&](const std::string& host) { return covered_.contains(host); }))
      return "the retest did not drive the same GPUs of these hosts";
    if (!is_about_its_culprits(check) && !std::ranges::includes(covered_, hosts))
      return "it must be rerun on all of " + slurm_host_list({hosts.begin(), hosts.end()});
    if (check.across_hosts && !spans_hosts(now_)) return "it must be rerun across hosts: add some good ones";
    if (rule.redo == Redo::whole_plan && !repeats_the_plan()) return "the retest must run the whole plan, for as long";
    if (const Status again = result_in_retest(check);
        again == Status::not_applicable || again == Status::not_measured) {
      return check.test.empty() ? "the retest did not measure it"
                                : "the retest did not measure it on that workload and as many GPUs";
    }
    if (lacks_peers(check, hosts)) return std::string(rule.peers.objection);
    return rule.load == Load::sustained ? objection_to_load(check) : "";
  }

  /// Returns whether anything is left of the check.
  bool take_out_covered_hosts(Check& check, const HostSet& hosts) const {
    std::erase_if(check.parts,
                  [&](const Part& part) { return !part.hosts.empty() && std::ranges::includes(covered_, part.hosts); });
    for (Part& part : check.parts) {
      std::erase_if(part.hosts, [&](const std::string& host) { return covered_.contains(host); });
      std::erase_if(part.ranks, [&](int rank) {
        return rank < std::ssize(before_.ranks) && covered_.contains(before_.ranks[rank].host);
      });
    }
    if (!check.hosts().empty()) {
      if (check.status == Status::fail && std::ranges::all_of(check.parts, &Part::only_warns))
        check.status = Status::warn;
      check.detail += "; it still stands for " + slurm_host_list(check.hosts());
      return true;
    }
    const bool all_were_retested = hosts == hosts_behind(check) && std::ranges::includes(covered_, hosts);
    if (check.clears_the_rest || all_were_retested || !check.required) return false;
    check = {.id = check.id,
             .test = check.test,
             .required = true,
             .detail = "its culprits were retested, but the first run did not clear all the other hosts",
             .advice = "Rerun the acceptance on all the hosts.",
             .of_collectives = check.of_collectives};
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
  HostSet all_hosts_;  ///< of the first run
  HostSet touched_;    ///< those that the retest ran on
  HostSet covered_;    ///< those on which it drove the same GPUs, or their replacements
};

}  // namespace

void replace_checks(JudgedRun& first, const JudgedRun& retest, const Checks& against_first,
                    std::vector<Replacement>& replacements) {
  Replacer(first, retest, against_first).apply(replacements);
}

}  // namespace gpuaccept::acceptance
