// A waiver turns one part's failure into a warning, and never into a pass.
#include <fmt/format.h>

#include "reporting/text/words.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

class Waiving {
 public:
  Waiving(Verdict& verdict, const Evidence& evidence, const Waivers& waivers)
      : verdict_(verdict), evidence_(evidence), waivers_(waivers) {
    for (const Waiver& each : waivers)
      verdict.waivers.push_back(
          {each.check, each.host.empty() ? "serial " + each.serial : each.host, each.reason, each.expires});
  }

  void apply() {
    std::vector<Check> gaps;
    std::map<const Run*, std::set<std::string>> slow_hosts;
    for (Check& check : verdict_.checks) {
      if (check.status != Status::fail) continue;
      const Run* run = run_named(evidence_, check.file);
      Check waived = check;
      waived.parts = waive_parts(check, run);
      if (waived.parts.empty()) continue;
      for (const std::string& host : slow_hosts_in(waived)) slow_hosts[run].insert(host);
      soften_findings(check, waived);
      append(check.parts, waived.parts);
      if (!settle_status(check) || check.clears_the_rest || !check.required || run == nullptr ||
          !run->continued_in.empty() || retest_rule_of(check).redo == Redo::inventory ||
          check.hosts().size() == hosts_of(run->results).size())
        continue;
      gaps.push_back({.id = check.id,
                      .test = check.test,
                      .file = check.file,
                      .required = true,
                      .detail = "its culprits are waived, but the run did not clear all the other hosts",
                      .advice = "Rerun the acceptance on all the hosts."});
    }
    slow_hosts.erase(nullptr);
    for (const auto& [run, hosts] : slow_hosts) {
      for_each_group_held_back(verdict_.checks, *run, hosts, [](Check& check, Part& group) {
        group.only_warns = true;
        settle_status(check);
      });
    }
    append(verdict_.checks, gaps);
    sort_checks(verdict_.checks);
  }

 private:
  /// Returns whether it no longer fails.
  static bool settle_status(Check& check) {
    if (std::ranges::all_of(check.parts, &Part::only_warns)) check.status = Status::warn;
    return check.status == Status::warn;
  }

  bool is_waived(const Check& check, const Run* run, const std::string& host, const std::string& serial) {
    using enum WaiverUse::State;
    // A node that missed tests has no result to accept.
    const Redo redo = retest_rule_of(check).redo;
    const bool untested = redo == Redo::whole_plan || redo == Redo::plan_on_node;
    bool waived = false;
    for (std::size_t at = 0; at < waivers_.size(); ++at) {
      const Waiver& waiver = waivers_[at];
      if (waiver.check != check.id ||
          (waiver.host.empty() ? lower_case(waiver.serial) != lower_case(serial) : waiver.host != node_name(host)))
        continue;
      // A log has no date, so it goes by the latest run.
      const Run* dated = run != nullptr || evidence_.runs.empty() ? run : in_order_of_time(evidence_).back();
      const bool late = !waiver.expires.empty() && dated != nullptr &&
                        dated->results.provenance.start_time.substr(0, 10) > waiver.expires;
      const WaiverUse::State state = untested ? refused : late ? expired : applied;
      verdict_.waivers[at].state = std::max(verdict_.waivers[at].state, state);
      waived = waived || state == applied;
    }
    return waived;
  }

  /// Takes what is waived out of the check's parts, and returns it.
  std::vector<Part> waive_parts(Check& check, const Run* run) {
    std::vector<Part> all;
    const auto rank_at = [&](int rank) {
      return run != nullptr && rank < std::ssize(run->results.ranks) ? run->results.ranks[rank] : Rank{};
    };
    std::erase_if(check.parts, [&](Part& part) {
      if (part.only_warns || !is_on_one_host(part.kind) || check.ranks_in_a_group > 1) return false;
      Part waived = part;
      waived.only_warns = waived.waived = true;
      waived.hosts.clear();
      waived.ranks.clear();
      for (const std::string& host : std::set(part.hosts)) {
        const bool whole_host = is_waived(check, run, host, part.serial);
        bool some_fail = false;
        for (const int rank : std::set(part.ranks)) {
          const Rank board = rank_at(rank);
          if (board.host != host) continue;
          const bool own = whole_host || (part.kind == Part::Kind::gpu && is_waived(check, run, "", board.serial));
          some_fail = some_fail || !own;
          if (!own) continue;
          waived.ranks.insert(part.ranks.extract(rank));
          waived.hosts.insert(host);
        }
        if (whole_host) waived.hosts.insert(host);
        if (waived.hosts.contains(host) && !some_fail) part.hosts.erase(host);
      }
      if (waived.hosts.empty()) return false;
      all.push_back(std::move(waived));
      return part.hosts.empty();
    });
    return all;
  }

  /// A finding names its culprits too.
  void soften_findings(const Check& standing, const Check& waived) {
    std::vector<std::string> hosts;
    std::ranges::set_difference(waived.hosts(), standing.hosts(), std::back_inserter(hosts));
    for (Finding& finding : verdict_.findings) {
      if (finding.check != standing.id || finding.hosts.empty()) continue;
      if (std::ranges::includes(hosts, finding.hosts)) finding.fails = false;
      std::erase_if(finding.parts, [&](const LoggedPart& part) {
        return finding.fails && std::ranges::binary_search(hosts, part.host);
      });
    }
  }

  Verdict& verdict_;
  const Evidence& evidence_;
  const Waivers& waivers_;
};

}  // namespace

void apply_waivers(Verdict& verdict, const Evidence& evidence, const Waivers& waivers) {
  if (!waivers.empty()) Waiving(verdict, evidence, waivers).apply();
}

}  // namespace gpuaccept::acceptance
