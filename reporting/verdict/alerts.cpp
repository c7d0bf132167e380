// What a job can say of its faults before it has ended.
#include <tuple>

#include "reporting/rules/all_rules.hpp"
#include "reporting/verdict/judge.hpp"

namespace gpuaccept::acceptance {
namespace {

/// A test's pace is not known until it ends, and an effect is no news beside its cause.
bool is_settled(const PartResult& row, const Results& results) {
  if (!falls_short(row.status) || row.effect || row.id == rules::set_aside.id) return false;
  const TrainingTest* test = training_named(results, row.test);
  if (test == nullptr || row.id == rules::integrity.id) return row.part.kind != Part::Kind::job;
  return ran_to_the_end(*test) && row.status == Status::fail;
}

}  // namespace

std::vector<Alert> new_alerts(const Verdict& verdict, const Results& results) {
  std::set<std::tuple<std::string, std::string, bool>> told;
  const auto remember = [&](const Results& attempt) {
    for (const Alert& alert : attempt.alerts) told.emplace(alert.check, alert.host, alert.fails);
  };
  remember(results);
  std::ranges::for_each(results.earlier_attempts, remember);

  std::vector<Alert> alerts;
  for (const PartResult& row : verdict.parts) {
    if (!is_settled(row, results)) continue;
    const std::string host = is_on_one_host(row.part.kind) ? row.hosts.front() : "";
    const bool fails = row.status == Status::fail;
    if (told.emplace(row.id, host, fails).second) alerts.push_back({0, host, row.id, fails, row.detail});
  }
  return alerts;
}

std::vector<SetAside> nodes_to_set_aside(const Verdict& verdict, const Results& results) {
  const std::set<std::string> hosts = hosts_of(results);
  std::map<std::string, std::set<std::string>> failures;
  for (const PartResult& row : verdict.parts) {
    if (row.replaced || row.effect || row.status != Status::fail || !is_on_one_host(row.part.kind)) continue;
    // The pace of a test that a failure cut short is no reason to give up a node.
    const Rule* rule = find_rule(row.id);
    const bool of_pace = rule != nullptr && rule->follows_slowest;
    if (!of_pace && hosts.contains(row.hosts.front())) failures[row.hosts.front()].insert(row.id);
  }
  if (failures.size() == hosts.size() || results.is_rehearsal()) return {};
  return transformed(failures, [](const auto& entry) {
    return SetAside{entry.first, "it failed " + joined(entry.second, ", ")};
  });
}

}  // namespace gpuaccept::acceptance
