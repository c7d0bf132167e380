#include "reporting/results/verdict.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reporting/text/host_list.hpp"
#include "reporting/text/names.hpp"

namespace gpuaccept {

std::string_view name_of(Status status) {
  constexpr std::array names{"pass", "warn", "fail", "not_measured", "not_applicable"};
  return names.at(static_cast<std::size_t>(status));
}

std::string_view name_of(Outcome outcome) {
  constexpr std::array names{"PASS", "WARN", "INCOMPLETE", "FAIL"};
  return names.at(static_cast<std::size_t>(outcome));
}

std::string_view name_of(Scope scope) {
  constexpr std::array names{"acceptance", "performance", "partial"};
  return names.at(static_cast<std::size_t>(scope));
}

std::string_view name_of(Source source) {
  constexpr std::array names{"playbook", "ours", "overridden"};
  return names.at(static_cast<std::size_t>(source));
}

int gravity(Status status) {
  constexpr std::array rising{Status::not_applicable, Status::pass, Status::warn, Status::not_measured, Status::fail};
  return static_cast<int>(std::ranges::find(rising, status) - rising.begin());
}

std::set<std::string> hosts_of_unexplained_groups(const Check& check, const Verdict& verdict,
                                                  const std::function<bool(const std::string&)>& named) {
  std::set<std::string> retested;
  for (const Replacement& change : verdict.replacements) {
    if (change.replaced && change.before == Status::fail) retested.insert(change.hosts.begin(), change.hosts.end());
  }
  std::set<std::string> hosts;
  for (const std::set<std::string>& group : check.groups) {
    if (std::ranges::any_of(group, [&](const std::string& host) { return named(host) || retested.contains(host); }))
      continue;
    std::ranges::set_intersection(group, check.hosts, std::inserter(hosts, hosts.end()));
  }
  return hosts;
}

std::map<std::string, std::set<std::string>> failed_hosts(const Verdict& verdict) {
  std::multimap<int, const Check*> by_group_size;
  for (const Check& check : verdict.checks) {
    if (check.status != Status::fail) continue;
    const auto test = std::ranges::find(verdict.tests, check.test, &TestFigures::name);
    by_group_size.emplace(!check.groups.empty() && test != verdict.tests.end() ? test->world_size : 1, &check);
  }
  std::map<std::string, std::set<std::string>> hosts;
  for (const auto& [size, check] : by_group_size) {
    const auto named = [&](const std::string& host) { return hosts.contains(host); };
    const std::set<std::string> unexplained = hosts_of_unexplained_groups(*check, verdict, named);
    for (const std::string& host : check->hosts) {
      if (size == 1 || unexplained.contains(host) || named(host)) hosts[host].insert(check->id);
    }
  }
  return hosts;
}

DrainAdvice drain_advice(const Verdict& verdict) {
  std::vector<std::string> all;
  std::map<std::set<std::string>, std::vector<std::string>> by_reasons;
  for (const auto& [host, checks] : failed_hosts(verdict)) {
    // A name comes from a file, and to scontrol "ALL", a comma or a bracket would mean other nodes.
    const auto plain = [](unsigned char letter) {
      return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
    };
    if (host.empty() || host.starts_with('-') || !std::ranges::all_of(host, plain)) continue;
    // Slurm knows a node by its short name, and an address by none.
    const bool address = host.find_first_not_of("0123456789.") == std::string::npos;
    const std::string node = host.substr(0, host.find('.'));
    if (address || node.empty() || plain_name(node) == "all") continue;
    all.push_back(node);
    by_reasons[checks].push_back(node);
  }
  DrainAdvice advice{.exclude = slurm_host_list(all)};
  for (const auto& [checks, hosts] : by_reasons) {
    advice.commands.push_back(fmt::format("scontrol update nodename={} state=drain reason={}",
                                          shell_quoted(slurm_host_list(hosts)),
                                          shell_quoted(fmt::format("gpuaccept: {}", fmt::join(checks, ", ")))));
  }
  return advice;
}

}  // namespace gpuaccept
