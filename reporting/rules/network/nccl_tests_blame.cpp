// Whom the runs of nccl-tests point at. A run tells only of all its hosts together.
#include <map>

#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/rules/network/nccl_tests.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

using HostSet = std::vector<std::string>;

/// Wrong values come and go, so a clean run does not clear the very hosts of a wrong one.
HostsAtFault sources_of_wrong_values(const Diagnosis& logs, const Policy& policy) {
  std::vector<HostTrial> trials;
  std::set<HostSet> wrong;
  for (const InputSummary& input : logs.inputs) {
    if (!input.nccl_tests) continue;
    for (const NcclTestsRun& run : input.nccl_tests->runs) {
      if (run.wrong) wrong.insert(run.hosts);
      if (run.wrong || (run.checked && run.ranks > 1)) trials.push_back({&run.hosts, run.wrong});
    }
  }
  std::erase_if(trials, [&](const HostTrial& trial) { return !trial.bad && wrong.contains(*trial.hosts); });
  return hosts_at_fault(trials, policy, nullptr);
}

Grades wrong_values_in(const InputSummary& input, const HostsAtFault& sources) {
  const NcclTestsTable& table = *input.nccl_tests;
  std::set<std::string> culprits;
  std::set<std::string> suspects;
  for (const NcclTestsRun& run : table.runs) {
    if (!run.wrong) continue;
    const auto is_sure = [&](const std::string& host) { return sources.sure.contains(host); };
    std::ranges::copy_if(run.hosts, std::inserter(culprits, culprits.end()), is_sure);
    if (std::ranges::none_of(run.hosts, is_sure)) suspects.insert(run.hosts.begin(), run.hosts.end());
  }
  PartResult row{.status = Status::fail,
                 .value = static_cast<double>(table.wrong),
                 .detail = fmt::format("{}: nccl-tests found {} wrong values", input.file, table.wrong),
                 .advice =
                     "Data is being corrupted. Halve the list of hosts, and then of GPUs, until one is left. "
                     "Check it for ECC errors and Xids, and check PCIe ACS and the IOMMU, which can "
                     "break peer-to-peer copies."};
  Grades grades;
  if (!culprits.empty()) {
    PartResult named = row;
    named.part = {Part::Kind::host, culprits};
    named.detail += " among these hosts";
    grades.add(named);
    row.value.reset();  // that row has counted them all
  }
  if (!suspects.empty()) {
    row.part = {.kind = Part::Kind::fleet, .name = "one of the hosts that ran nccl-tests"};
    row.detail += fmt::format("; they may come from any of {}: {}", counted(suspects.size(), "host"),
                              short_list(to_vector(suspects), 8));
  }
  if (!suspects.empty() || culprits.empty()) grades.add(row);
  return grades;
}

/// Each host of the trials, sorted. Its position is its number as an end.
HostSet hosts_in(const std::vector<HostTrial>& trials) {
  std::set<std::string> hosts;
  for (const HostTrial& trial : trials) hosts.insert(trial.hosts->begin(), trial.hosts->end());
  return to_vector(hosts);
}

/// Repeats on the same hosts count once.
std::vector<analysis::Trial> numbered_trials(const std::vector<HostTrial>& trials, const HostSet& hosts) {
  const auto number_of = [&](const std::string& host) {
    return static_cast<int>(std::ranges::lower_bound(hosts, host) - hosts.begin());
  };
  std::set<std::pair<std::vector<int>, bool>> distinct;
  for (const HostTrial& trial : trials) {
    if (!trial.hosts->empty()) distinct.emplace(transformed(*trial.hosts, number_of), trial.bad);
  }
  return transformed(distinct, [](const auto& each) { return analysis::Trial{each.first, each.second}; });
}

}  // namespace

HostsAtFault hosts_at_fault(const std::vector<HostTrial>& trials, const Policy& policy, const Topology* topology) {
  if (std::ranges::none_of(trials, &HostTrial::bad)) return {};
  const HostSet hosts = hosts_in(trials);
  const std::vector<analysis::Trial> numbered = numbered_trials(trials, hosts);
  const HostSwitches network = topology == nullptr ? HostSwitches{} : switches_among(*topology, hosts);
  const analysis::Wiring wiring{network.switches, network.one_switch, switch_rules(policy)};
  const analysis::SearchRules rules{.least_weight = static_cast<int>(policy.value(nccl_tests_limits::runs_to_blame))};
  const analysis::Blame blame = analysis::find_faulty_ends(numbered, rules, topology == nullptr ? nullptr : &wiring);

  const auto name_of_end = [&](int end) { return hosts[end]; };
  HostsAtFault found;
  for (const analysis::BlamedPart& end : blame.ends) found.sure.insert(hosts[end.ends.front()]);
  for (const int end : blame.likely) found.likely.insert(hosts[end]);
  for (const analysis::BlamedPart& part : blame.switches) {
    const HostSet below = transformed(part.ends, name_of_end);
    if (part.may_be_ends) {
      found.likely.insert(below.begin(), below.end());
      continue;
    }
    const std::size_t place = found.switches.size();
    found.switches.push_back({.kind = Part::Kind::network_switch,
                              .hosts = {below.begin(), below.end()},
                              .name = switch_text(part.switch_name, slurm_host_list(below))});
    for (const analysis::Trial* trial : part.trials)
      found.switch_of_trial[transformed(trial->ends, name_of_end)] = place;
  }
  return found;
}

Grades integrity_in_nccl_tests(const Case& the_case) {
  const HostsAtFault sources = sources_of_wrong_values(the_case.evidence.logs, the_case.criteria.policy);
  Grades grades;
  for (const InputSummary& input : the_case.evidence.logs.inputs) {
    if (!input.nccl_tests) continue;
    if (input.nccl_tests->wrong > 0) {
      grades.add(wrong_values_in(input, sources));
    } else if (input.nccl_tests->checked && input.nccl_tests->ranks != 1 && input.unfinished.empty()) {
      grades.add({.status = Status::pass, .detail = input.file + ": nccl-tests found no wrong value"});
    }
  }
  return grades;
}

}  // namespace gpuaccept::acceptance
