// The first step: each rule's results on each run, test and file become rows.
#include <future>

#include "reporting/analysis/energy.hpp"
#include "reporting/evidence/findings.hpp"
#include "reporting/evidence/threads.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/order_terms.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

/// Whether a gap of this rule in this run blocks a pass. A log or a summary stands in for no run, and holds none back.
bool is_required(const Rule& rule, const Run* run) {
  if (rule.need == Need::wherever_given || rule.need == Need::like_the_first) return true;
  if (run == nullptr) return false;
  const Results& results = run->results;
  if (results.from_node_check() || rule.need == Need::for_every_job) return true;
  const bool trains = !results.sweeps_only() && !results.from_preflight() && !results.energy;
  return (rule.need == Need::for_acceptance && trains) || (rule.need == Need::for_accept && results.from_accept());
}

/// The job went on after this attempt, and did again what the attempt had left undone. So only its faults count, with
/// what it finished and whatever no later run can make up for.
bool outlasts_its_attempt(const Row& row) {
  const Rule& rule = *row.rule;
  const bool of_finished_test = row.training != nullptr && ran_to_the_end(*row.training);
  const bool passed_links = &rule == &rules::fabric && row.status == Status::pass;
  if (rule.retest.redo == Redo::never || rule.retest.redo == Redo::inventory || of_finished_test || passed_links)
    return true;
  // Wrong results that could be blamed on no part leave only a gap.
  if (row.fault.starts_with("wrong.") && row.status == Status::not_measured) return true;
  // The last attempt lists all the nodes that were set aside. A test that was cut short has no pace.
  return falls_short(row.status) && &rule != &rules::set_aside && !rule.follows_slowest;
}

/// The job hung or crashed, and was not merely killed, as when a scheduler requeues it.
bool is_unexplained_ending(const Row& row) {
  const bool crashed =
      row.rule == &rules::completion && first_event(row.run->results, EventKind::rank_error) != nullptr;
  return row.status == Status::fail && (crashed || row.rule == &rules::communication);
}

/// A node that the next attempt merely lacks, as when a scheduler gives it others, explains nothing.
bool ended_in_setting_aside(const Run& attempt, const Delivery& delivery) {
  return std::ranges::any_of(delivery.next_attempt(attempt).results.set_aside, [&](const SetAside& node) {
    return !delivery.ranks_on(attempt, delivery.name_of(node.host)).empty();
  });
}

/// The same nodes went on to finish, which replaces the failure. But nothing was mended, so it may come back.
Row lasting_warning_of(Row row) {
  row.status = Status::warn;
  row.fault = unexplained_ending;
  row.advice =
      "The job went on with the same nodes. Give its output and the hosts' kernel logs to 'gpuaccept diagnose'.";
  return row;
}

/// A resumed job may be given a node that it had set aside, and then no longer lists it. That mends nothing.
bool is_of_node_taken_back(const Row& row, const Delivery& delivery) {
  if (row.rule != &rules::set_aside || row.part.hosts.empty()) return false;
  const std::string host = delivery.name_of(*row.part.hosts.begin());
  return !delivery.ranks_on(delivery.next_attempt(*row.run), host).empty();
}

void add_row_of_attempt(Table& table, Row row) {
  if (!outlasts_its_attempt(row) && !is_of_node_taken_back(row, table.delivery)) return;
  const bool names_no_host = row.part.hosts.empty() && row.part.kind != Part::Kind::cluster;
  if (falls_short(row.status) && names_no_host && row.training == nullptr) {
    // A fault of the whole job is now that of the hosts that went on. If it ended the attempt, and a node was then set
    // aside, it was that node's.
    const Delivery& delivery = table.delivery;
    const bool lost_a_node =
        delivery.ranks_by_host(delivery.next_attempt(*row.run)).size() < delivery.ranks_by_host(*row.run).size();
    row.hosts = keys_of(delivery.ranks_by_host(delivery.last_attempt(*row.run)));
    if (is_unexplained_ending(row) && !ended_in_setting_aside(*row.run, delivery)) table.add(lasting_warning_of(row));
    if (lost_a_node && row.rule->retest.redo == Redo::whole_plan) return;
  }
  table.add(std::move(row));
}

/// The ranks of a rehearsal take turns on a GPU, so a rule of speed has only a gap for each test.
Grades without_speeds(const Grades& grades) {
  Grades gaps;
  std::set<std::string> tests;
  for (const PartResult& row : grades.rows) {
    if (tests.insert(row.test).second) gaps.add({.test = row.test, .detail = "not judged on a shared GPU"});
  }
  return gaps;
}

void add_rows(Table& table, Grades grades, const Rule& rule, const Run* run) {
  const auto training_of = [&](const std::string& test) {
    return run == nullptr ? nullptr : training_named(run->results, test.substr(0, test.find('#')));
  };
  for (PartResult& result : grades.rows) {
    Row row{std::move(result), &rule, run};
    row.training = training_of(row.test);
    if (row.training != nullptr) row.test = table.the_case.name_of(*row.training);
    row.required = row.required || is_required(rule, run);
    run != nullptr && !run->continued_in.empty() ? add_row_of_attempt(table, std::move(row))
                                                 : table.add(std::move(row));
  }
  std::ranges::move(grades.notes, std::back_inserter(table.notes));
  if (table.delivery.runs().size() < 2 || run == nullptr || run->results.from_node_check()) return;
  for (Quantity& quantity : grades.quantities)
    table.quantities.push_back({&rule, run, training_of(quantity.test), std::move(quantity)});
}

void add_findings(Table& table, std::span<const Rule* const> rules, const std::vector<Finding>& findings,
                  const Run* run, std::size_t logged_hosts = hosts_of_own_run) {
  for (PartResult& row : rows_of_findings(findings, logged_hosts)) {
    const auto rule = std::ranges::find(rules, row.finding->check, &Rule::id);
    if (rule == rules.end()) continue;
    const bool of_the_network = *rule == &rules::transport || *rule == &rules::communication;
    row.conditions.across_hosts = of_the_network && run != nullptr && table.delivery.ranks_by_host(*run).size() > 1;
    add_rows(table, std::move(row), **rule, run);
  }
}

void add_grades_among_files(Table& table, Grades grades, const Rule& rule) {
  for (PartResult& row : grades.rows) {
    const Run* run = table.the_case.run_named(row.file);
    const bool names_one_gpu = run != nullptr && row.part.kind == Part::Kind::gpu && row.part.ranks.size() == 1;
    if (names_one_gpu && table.fails_already(rule, run->results.ranks[*row.part.ranks.begin()], row.fault)) continue;
    add_grades(table, std::move(row), rule, run);
  }
}

struct StartedRule {
  std::vector<std::future<Grades>> by_run;
  std::future<Grades> among_files;
};

/// Rules share no state, so they can be applied side by side.
StartedRule start(const Table& table, const Rule& rule) {
  const Case& the_case = table.the_case;
  const std::vector<const Run*>& runs = table.delivery.runs();
  StartedRule started;
  if (rule.among_files) {
    const std::launch launch = runs.empty() ? std::launch::deferred : launch_for(runs.front()->results);
    started.among_files =
        std::async(launch, rule.among_files, std::cref(the_case.evidence), std::cref(the_case.criteria));
  }
  if (!rule.of_run && !rule.of_probes) return started;
  const auto grades_of = [&rule, &the_case](const Run* run) {
    if (rule.of_run) return rule.of_run(run->results, the_case.criteria);
    return rule.of_probes(run->results, the_case.measures_in(*run), the_case.criteria);
  };
  for (const Run* run : runs) started.by_run.push_back(std::async(launch_for(run->results), grades_of, run));
  return started;
}

void apply_rule(Table& table, const Rule& rule, StartedRule started) {
  const Case& the_case = table.the_case;
  for (std::size_t at = 0; at < started.by_run.size(); ++at)
    add_grades(table, started.by_run[at].get(), rule, table.delivery.runs()[at]);
  if (rule.of_test) {
    for (const analysis::Performance& test : the_case.tests) {
      Grades grades = rule.of_test(test, the_case);
      for (PartResult& row : grades.rows) row.test = test.name;
      add_grades(table, std::move(grades), rule, the_case.run_of(test));
    }
  }
  if (rule.of_other_files) add_grades(table, rule.of_other_files(the_case), rule, nullptr);
  if (rule.among_files) add_grades_among_files(table, started.among_files.get(), rule);
}

void apply_to_standalone(Table& table, std::span<const Rule* const> rules, const Run& run) {
  const Results& results = run.results;
  const Criteria& criteria = table.the_case.criteria;
  const EnergyFigures figures = results.energy ? analysis::energy_figures(results) : EnergyFigures{};
  for (const Rule* rule : rules) {
    Grades grades;
    if (results.energy && rule->of_energy) grades = rule->of_energy({results, *results.energy, figures, criteria});
    if (results.from_preflight() && rule->of_preflight) grades = rule->of_preflight(results, criteria);
    if (results.from_node_check() && rule->of_node) grades = rule->of_node(results, criteria);
    add_grades(table, std::move(grades), *rule, &run);
  }
}

}  // namespace

void add_grades(Table& table, Grades grades, const Rule& rule, const Run* run) {
  const bool rehearsed = run != nullptr && run->results.is_rehearsal();
  add_rows(table, rehearsed && rule.rests_on_speed ? without_speeds(grades) : std::move(grades), rule, run);
}

void apply_rules(Table& table, std::span<const Rule* const> rules) {
  const Evidence& evidence = table.the_case.evidence;
  std::vector<const Run*> runs = table.delivery.runs();
  for (const Run& run : evidence.standalone) runs.push_back(&run);
  std::vector<std::future<std::vector<Finding>>> findings = transformed(runs, [&](const Run* run) {
    return std::async(launch_for(run->results), [&, run] { return findings_of(run->results, table.policy()); });
  });

  constexpr std::size_t most_rules_at_once = 4;  // each holds its own figures of every GPU
  std::vector<StartedRule> started;
  for (std::size_t at = 0; at < rules.size(); ++at) {
    while (started.size() < std::min(at + most_rules_at_once, rules.size()))
      started.push_back(start(table, *rules[started.size()]));
    apply_rule(table, *rules[at], std::move(started[at]));
  }
  for (const Run& run : evidence.standalone) apply_to_standalone(table, rules, run);
  // No fault in a log or a counter may leave the verdict untouched, so no rule is asked whether it takes them.
  for (std::size_t at = 0; at < runs.size(); ++at) add_findings(table, rules, findings[at].get(), runs[at]);
  std::vector<Finding> logged = findings_of(evidence.logs, table.policy());
  const std::size_t hosts_with_dcgm = name_hosts_of_dcgm_files(logged, table.the_case);
  add_findings(table, rules, logged, nullptr, std::max(evidence.logs.hosts, hosts_with_dcgm));
}

void narrow_passes(Table& table) {
  std::map<decltype(Row().check_key()), std::vector<const Row*>> others_by_check;
  for (const Row& row : table.rows) {
    const bool names_its_ranks = falls_short(row.status) && is_on_one_host(row.part.kind);
    const bool is_gap = row.status == Status::not_measured && !row.replaced;
    if (names_its_ranks || is_gap) others_by_check[row.check_key()].push_back(&row);
  }
  for (Row& row : table.rows) {
    // A row of one quantity stays true of a GPU that falls short in another.
    if (row.status != Status::pass || row.run == nullptr || !row.conditions.quantity.empty()) continue;
    const auto others = others_by_check.find(row.check_key());
    if (others == others_by_check.end()) continue;
    std::set<int> named;
    for (const Row* other : others->second) {
      // To miss one term of the order does not undo another.
      if (!row.term.key.empty() && other->term.key != row.term.key) continue;
      // A fault inside a host does not undo the test of its links.
      if (other->conditions.across_hosts || !row.conditions.across_hosts)
        named.insert(other->ranks->begin(), other->ranks->end());
    }
    std::erase_if(*row.ranks, [&](int rank) { return named.contains(rank); });
    row.hosts = table.delivery.hosts_of(*row.run, *row.ranks);
  }
}

}  // namespace gpuaccept::acceptance
