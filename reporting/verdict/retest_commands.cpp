// The submissions that would settle each row that remains, once its cause is mended.
#include <cmath>
#include <cstdlib>

#include <fmt/format.h>

#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/coverage_limits.hpp"
#include "reporting/rules/wrong_steps.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/load.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

/// Three hosts are the fewest that can tell which end of a slow link is at fault.
constexpr std::size_t least_hosts_for_links = 3;

struct Submission {
  std::set<std::string> hosts;
  std::size_t least_hosts = 1;  ///< good hosts make up the number
  double load_seconds = 0;      ///< that the plan's ordinary tests must last
  double soak_seconds = 0;      ///< that its soak must last
  bool all_pairs = false;       ///< it must try a certain path between two of its hosts
  bool even_hosts = false;      ///< on an odd number of hosts, a test on all of them keeps its experts inside each
  const Run* plan = nullptr;    ///< the run whose plan it repeats, if that is not the first

  void join(const Submission& other) {
    hosts.insert(other.hosts.begin(), other.hosts.end());
    least_hosts = std::max(least_hosts, other.least_hosts);
    load_seconds = std::max(load_seconds, other.load_seconds);
    soak_seconds = std::max(soak_seconds, other.soak_seconds);
    all_pairs = all_pairs || other.all_pairs;
    even_hosts = even_hosts || other.even_hosts;
    if (other.plan != nullptr) plan = other.plan;
  }
};

class RetestPlanner {
 public:
  RetestPlanner(const Table& table, const std::vector<Node>& nodes, const Run& first)
      : table_(table), delivery_(table.delivery), nodes_(nodes), first_(first) {}

  /// One for all that any larger job can settle too, and one for each set of hosts that must train together as it did.
  std::vector<Submission> submissions() {
    for (const Node& node : nodes_) {
      if (node.history.empty()) of_nodes_.join({{node.name}, hosts_for_the_plan()});
      if (node.status == Node::Status::rejected) of_nodes_.hosts.insert(node.name);
    }
    for (const Row& row : table_.rows) {
      if (needs_retest(row)) add(row);
      if (!row.replaced && !row.excused && row.status == Status::fail) note_soak_to_clear(row);
    }
    std::vector<Submission> all = values_of(of_tests_);
    const auto holds_them = std::ranges::find_if(all, [&](const Submission& each) {
      return std::ranges::includes(each.hosts, of_nodes_.hosts) && each.hosts.size() >= of_nodes_.least_hosts;
    });
    if (holds_them != all.end()) std::ranges::swap(*holds_them, all.front());
    if (holds_them != all.end()) all.front().join(std::exchange(of_nodes_, {}));
    for (Submission& each : all) add_good_hosts(each);
    add_good_hosts(of_nodes_);
    bring_the_nodes_together(all);
    if (!of_nodes_.hosts.empty()) all.insert(all.begin(), of_nodes_);
    return all;
  }

  /// What these hosts still owe of the plan's soak, with the turns of the burn that it holds. A fault may ask for more.
  double soak_left(const std::set<std::string>& hosts, const Results& plan) const {
    const double whole_seconds = planned_soak_seconds(plan);
    const OwedTests owed = owed_tests(delivery_, table_.policy());
    const auto steps = owed.checked_soak_run == nullptr ? SoakLedger::Steps::any : SoakLedger::Steps::checked;
    double seconds = shortest_soak_seconds;
    for (const std::string& host : hosts) {
      const auto machine = delivery_.machines().find(host);
      if (machine == delivery_.machines().end()) return whole_seconds;
      const double share_of_burn = owed.burn_seconds > 0 ? burn_seconds_of(machine->second) / owed.burn_seconds : 1;
      const double to_clear = soak_to_clear_.contains(host) ? soak_to_clear_.at(host) : 0;
      seconds = std::max({seconds, whole_seconds - table_.soaks.seconds_of(host, steps),
                          whole_seconds * (1 - share_of_burn), to_clear});
    }
    return std::min(seconds, whole_seconds);
  }

  /// What they still owe of the order's soak, which may be longer than the plan's.
  double ordered_soak_left(const std::set<std::string>& hosts) const {
    const double ordered_seconds = 3600 * table_.the_case.criteria.order.soak_hours;
    double seconds = 0;
    for (const std::string& host : hosts) {
      const double to_clear = soak_to_clear_.contains(host) ? soak_to_clear_.at(host) : 0;
      seconds = std::max({seconds, ordered_seconds - table_.soaks.seconds_of(host), to_clear});
    }
    return seconds > 0 ? std::min(ordered_seconds, std::max(seconds, shortest_soak_seconds)) : 0;
  }

 private:
  /// A node that hung must outlast the time that it took. A slow link takes no time to show. For any other failure the
  /// repair may well bring a new GPU, which owes the whole soak.
  void note_soak_to_clear(const Row& row) {
    const Redo redo = row.rule->retest.redo;
    if (redo == Redo::collectives) return;
    const bool ended_its_run = redo == Redo::whole_plan && row.run != nullptr && row.run->results.from_accept();
    for (const std::string& host : row.hosts) {
      const double seconds = ended_its_run ? table_.soaks.seconds_in_last_attempt(*row.run, host) : HUGE_VAL;
      soak_to_clear_[host] = std::max(soak_to_clear_[host], seconds);
    }
  }

  bool needs_retest(const Row& row) const {
    // An effect is settled with its cause.
    if (row.replaced || row.excused || !row.conditions.plan_repeats_it) return false;
    if (row.rule->retest.redo == Redo::never || row.hosts.empty()) return false;
    const bool of_a_run = row.run != nullptr && std::ranges::count(delivery_.runs(), row.run) > 0;
    // A run on CPUs has gaps that no rerun would close.
    const bool can_be_closed = row.is_gap() && !on_cpus(first_.results.ranks);
    return (row.derived || of_a_run) && (row.status == Status::fail || can_be_closed);
  }

  /// The fewest hosts on which every workload of the plan has run.
  std::size_t hosts_for_the_plan() {
    if (hosts_for_the_plan_ > 0) return hosts_for_the_plan_;
    std::map<std::string, std::size_t> fewest_by_model;
    for (const auto& [run, test] : owed_tests(delivery_, table_.policy()).training) {
      const std::size_t hosts = delivery_.hosts_of(*run, std::span(test->ranks).first(test->world_size())).size();
      std::size_t& fewest = fewest_by_model.try_emplace(test->workload.model, hosts).first->second;
      fewest = std::min(fewest, hosts);
    }
    hosts_for_the_plan_ = least_hosts_for_links;
    for (const auto& [model, hosts] : fewest_by_model) hosts_for_the_plan_ = std::max(hosts_for_the_plan_, hosts);
    return hosts_for_the_plan_;
  }

  void add(const Row& row) {
    const Redo redo = row.rule->retest.redo;
    Submission needed{.hosts = {row.hosts.begin(), row.hosts.end()}, .plan = row.plan_owed};
    if (row.conditions.across_hosts || redo == Redo::collectives) needed.least_hosts = least_hosts_for_links;
    needed.all_pairs = row.part.kind == Part::Kind::path;
    needed.even_hosts = needs_experts_among_hosts(row.conditions);
    if (row.conditions.whole_network) {
      for (const auto& [host, ranks] : delivery_.ranks_by_host(*row.run)) needed.hosts.insert(host);
    }
    if (redo == Redo::whole_plan) needed.least_hosts = hosts_for_the_plan();
    const bool in_soak =
        row.training == nullptr ? planned_soak_seconds(first_.results) > 0 : is_soak(row.training->name);
    (in_soak ? needed.soak_seconds : needed.load_seconds) = row.conditions.load_seconds;

    // A fault inside one node can be retested on that node. A slow group must train together again.
    const bool test_spans_hosts =
        row.training != nullptr && std::cmp_greater(row.training->world_size(), delivery_.most_on_a_host(*row.run));
    if (!test_spans_hosts || redo != Redo::same_test) return of_nodes_.join(needed);
    if (row.part.kind != Part::Kind::group) {
      const std::vector<std::string> all = delivery_.hosts_of(*row.run, row.training->ranks);
      needed.hosts.insert(all.begin(), all.end());
    }
    of_tests_[{row.run->file, row.training->world_size()}].join(needed);
  }

  void add_good_hosts(Submission& submission) const {
    if (submission.hosts.empty()) return;
    for (const Node::Status status : {Node::Status::accepted, Node::Status::untested}) {
      for (const Node& node : nodes_) {
        const bool is_one_short = submission.even_hosts && submission.hosts.size() % 2 != 0;
        const bool wanted = submission.hosts.size() < submission.least_hosts || is_one_short;
        if (wanted && node.status == status && !node.history.empty()) submission.hosts.insert(node.name);
      }
    }
  }

  /// Once all are repaired, one run must have had nearly all of them together. If none will have, this one does.
  void bring_the_nodes_together(const std::vector<Submission>& others) {
    std::set<std::string> all;
    for (const Node& node : nodes_) all.insert(node.name);
    std::size_t most = std::max(most_together(delivery_, all), of_nodes_.hosts.size());
    for (const Submission& other : others) most = std::max(most, other.hosts.size());
    const double needed = table_.policy().value(coverage_limits::nodes_together) * static_cast<double>(all.size());
    if (static_cast<double>(most) + rounding_error >= needed) return;
    const bool has_gap = std::ranges::count(table_.rows, &rules::coverage, &Row::rule) > 0;
    if (!has_gap && of_nodes_.hosts.empty() && others.empty()) return;
    of_nodes_.hosts = all;
  }

  const Table& table_;
  const Delivery& delivery_;
  const std::vector<Node>& nodes_;
  const Run& first_;
  Submission of_nodes_;
  std::map<std::pair<std::string, int>, Submission> of_tests_;  ///< by file and size
  std::size_t hosts_for_the_plan_ = 0;
  std::map<std::string, double> soak_to_clear_;  ///< by host
};

void replace_flag(std::vector<std::string>& flags, const std::string& name, double seconds) {
  std::erase_if(flags, [&](const std::string& flag) { return flag.starts_with(name + "="); });
  if (seconds > 0) flags.push_back(fmt::format("{}={:.0f}", name, std::ceil(seconds)));
}

/// The flags of the run whose plan is repeated; and longer tests, where those that fit these hosts would be too brief.
/// `attempts` are those of that run's job, which share its tests between them.
std::vector<std::string> flags_for(const Submission& submission, const std::vector<const Run*>& attempts,
                                   std::size_t gpus_per_host, double soak_seconds_left) {
  constexpr double margin = 1.1;
  constexpr double margin_with_burn = 1.5;  // a part of a soak's time is not training
  const Results& first = attempts.back()->results;
  std::vector<std::string> flags = split(first.plan.flags, '\n');
  if (submission.all_pairs && std::ranges::count(flags, "--all-pairs") == 0) flags.emplace_back("--all-pairs");
  double fitting_seconds = 0;
  double longest_seconds = 0;
  for (const Run* attempt : attempts) {
    for (const PlannedTest& planned : attempt->results.plan.tests) {
      if (!is_soak(planned.name)) longest_seconds = std::max(longest_seconds, planned.seconds);
    }
    double seconds = 0;
    for (const TrainingTest& test : attempt->results.training) {
      if (is_soak(test.name)) continue;
      longest_seconds = std::max(longest_seconds, seconds_under_load(test));
      if (std::cmp_less_equal(test.world_size(), submission.hosts.size() * gpus_per_host))
        seconds += seconds_under_load(test);
    }
    fitting_seconds = std::max(fitting_seconds, seconds);
  }
  const bool too_brief = fitting_seconds < margin * submission.load_seconds;
  if (too_brief) {
    replace_flag(flags, "--active-iterations", 0);
    replace_flag(flags, "--duration", std::max(margin * submission.load_seconds, longest_seconds));
  }
  const double whole_seconds = planned_soak_seconds(first);
  const double soak_seconds = std::max({soak_seconds_left, margin * submission.soak_seconds,
                                        std::min(whole_seconds, margin_with_burn * submission.soak_seconds)});
  // --duration would set the length of the plan's soak too.
  if (too_brief || soak_seconds != whole_seconds) replace_flag(flags, "--soak", soak_seconds);
  return flags;
}

/// The value that replace_flag() gave, if it gave one.
std::optional<double> seconds_in_flag(const std::vector<std::string>& flags, const std::string& name) {
  const auto flag = std::ranges::find_if(flags, [&](const std::string& each) { return each.starts_with(name + "="); });
  const bool is_in_seconds =
      flag != flags.end() && flag->find_first_not_of("0123456789", name.size() + 1) == std::string::npos;
  return is_in_seconds ? std::optional(std::strtod(flag->c_str() + name.size() + 1, nullptr)) : std::nullopt;
}

/// For a retest that a scheduler's default limit might cut short; nothing for a brief one.
std::optional<double> time_limit_minutes(const Results& first_attempt, const std::vector<std::string>& flags,
                                         std::size_t hosts) {
  constexpr double brief_seconds = 1800;
  constexpr double allowance_seconds = 3600;  // for all that is not timed
  constexpr double margin = 1.15;
  double seconds = seconds_in_flag(flags, "--soak").value_or(planned_soak_seconds(first_attempt));
  for (const PlannedTest& planned : first_attempt.plan.tests) {
    if (!is_soak(planned.name)) seconds += seconds_in_flag(flags, "--duration").value_or(planned.seconds);
  }
  constexpr double each_round_of_pairs_seconds = 8;
  if (std::ranges::count(flags, "--all-pairs") > 0) seconds += each_round_of_pairs_seconds * static_cast<double>(hosts);
  if (seconds < brief_seconds) return std::nullopt;
  return std::ceil((margin * seconds + allowance_seconds) / 60);
}

}  // namespace

std::vector<RetestJob> retest_jobs(const Table& table, const std::vector<Node>& nodes, LauncherKind launcher) {
  std::vector<const Run*> files = table.delivery.runs();
  std::erase_if(files, [](const Run* run) { return !run->continued_in.empty(); });
  const auto first = std::ranges::find_if(files, [](const Run* run) { return run->results.from_accept(); });
  if (first == files.end() || (*first)->results.is_rehearsal()) return {};
  const std::vector<std::string> known = transformed(nodes, &Node::name);

  std::vector<RetestJob> jobs;
  RetestPlanner planner(table, nodes, **first);
  for (const Submission& submission : planner.submissions()) {
    const std::vector<std::string> names = names_for(launcher, submission.hosts, known);
    if (names.empty()) continue;
    const Run& plan = submission.plan == nullptr ? **first : *submission.plan;
    std::vector<const Run*> in_order = files;  // a retest takes the plan from its first file
    std::ranges::stable_partition(in_order, [&](const Run* run) { return run->file == job_of(plan); });
    const std::size_t gpus_per_host = table.delivery.most_on_a_host(plan);
    const std::vector<const Run*> attempts = table.delivery.attempts_until(plan);
    const double soak_seconds =
        std::max(planner.soak_left(submission.hosts, plan.results), planner.ordered_soak_left(submission.hosts));
    const std::vector<std::string> flags = flags_for(submission, attempts, gpus_per_host, soak_seconds);
    jobs.push_back({names, gpus_per_host, on_cpus(plan.results.ranks),
                    transformed(in_order, [](const Run* run) { return run->file; }), flags,
                    time_limit_minutes(attempts.front()->results, flags, names.size())});
  }
  return jobs;
}

}  // namespace gpuaccept::acceptance
