// A node is accepted on evidence about each part that it holds now. This step looks for the evidence that is missing.
#include <fmt/format.h>

#include "reporting/analysis/burn.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/coverage_limits.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/load.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

using Hosts = std::set<std::string>;

/// Whether a row settles its ranks' place in a rule: with a result, or with a gap that holds them back by itself.
bool is_an_answer(const Row& row) {
  if (row.run == nullptr || row.replaced || row.excused || row.conditions.of_collectives) return false;
  return row.status != Status::not_measured || row.required;
}

bool has_checked_soak(const Results& results) {
  return std::ranges::any_of(results.training,
                             [](const TrainingTest& test) { return is_soak(test.name) && test.workload.checked; });
}

/// The burn that all the boards of a run had in its job, up to its end.
double burn_seconds_of_job(const Run& run, const Delivery& delivery) {
  const double own_seconds = analysis::burned_seconds(run.results);
  const std::vector<const Run*> attempts = delivery.attempts_until(run);
  if (attempts.size() == 1) return own_seconds;
  const auto in_this_job = [&](const Run& other, int /*rank*/) {
    return std::ranges::count(attempts, &other) > 0 ? analysis::burned_seconds(other.results) : 0;
  };
  std::vector<double> totals;
  for (const auto& [host, ranks] : delivery.ranks_by_host(run)) {
    for (const Board& board : delivery.machines().at(host).boards) {
      if (std::ranges::count(board.appearances, &run, &Board::Appearance::run) > 0)
        totals.push_back(total_over_runs(board, in_this_job));
    }
  }
  return totals.empty() ? own_seconds : std::ranges::min(totals);
}

/// Calls `visit(run, hosts)` for each group of ranks that trained to the end.
void for_each_finished_group(const Delivery& delivery,
                             const std::function<void(const Run&, const std::vector<std::string>&)>& visit) {
  for (const Run* run : delivery.runs()) {
    for (const TrainingTest& test : run->results.training) {
      for (std::size_t first = 0; first < test.ranks.size() && ran_to_the_end(test); first += test.world_size())
        visit(*run, delivery.hosts_of(*run, std::span(test.ranks).subspan(first, test.world_size())));
    }
  }
}

class MissingEvidence {
 public:
  explicit MissingEvidence(Table& table) : table_(table), delivery_(table.delivery) {
    for (const Row& row : table.rows) {
      if (is_an_answer(row)) answers_[row.rule].push_back(&row);
    }
    // No gap could make a rejected node's status worse.
    for (const auto& [host, status] : node_statuses(table)) {
      if (status != Node::Status::rejected) candidates_.insert(host);
    }
    const auto first =
        std::ranges::find_if(delivery_.runs(), [](const Run* run) { return run->results.from_accept(); });
    if (first != delivery_.runs().end()) first_ = *first;
  }

  void add_gaps() {
    for (const Rule* rule : rules::all) {
      if (is_needed(*rule)) require_result_for_each_gpu(*rule);
    }
    require_boards_in_place();
    if (first_ == nullptr) return require_training_across_hosts();
    if (delivery_.machines().size() > 1) require_tested_links(rules::fabric, "the network");
    require_test_across_rails();
    const auto crosses_hosts = [](const Row* row) { return row->conditions.across_hosts; };
    if (std::ranges::any_of(answers_[&rules::nvlink_domain], crosses_hosts))
      require_tested_links(rules::nvlink_domain, "NVLink to another tray");
    require_the_same_tests();
  }

 private:
  bool is_needed(const Rule& rule) {
    if (rule.need == Need::for_acceptance || rule.need == Need::for_every_job) return true;
    if (first_ == nullptr) return false;
    return rule.need == Need::for_accept || (rule.need == Need::like_the_first && first_job_measured(rule));
  }

  /// A result that a retest has replaced counts too, or a repair would excuse the later nodes from that test.
  bool first_job_measured(const Rule& rule) const {
    return std::ranges::any_of(table_.rows, [&](const Row& row) {
      const bool of_first_job = row.rule == &rule && row.run != nullptr && job_of(*row.run) == job_of(*first_);
      return of_first_job && (is_an_answer(row) || row.replaced);
    });
  }

  void add_gap(const Rule& rule, const Hosts& hosts, Row gap) {
    if (hosts.empty()) return;
    gap.rule = &rule;
    gap.required = gap.derived = true;
    gap.hosts = to_vector(hosts);
    table_.add(std::move(gap));
  }

  /// The candidates that hold a board of which this is not true.
  Hosts hosts_lacking(const std::function<bool(const Board&)>& holds) const {
    Hosts hosts = candidates_;
    std::erase_if(hosts, [&](const std::string& host) {
      return std::ranges::all_of(delivery_.machines().at(host).boards, holds);
    });
    return hosts;
  }

  /// The candidates that have had less than this.
  Hosts hosts_short_of(double seconds, const std::function<double(const std::string&)>& seconds_had) const {
    Hosts hosts = candidates_;
    std::erase_if(hosts, [&](const std::string& host) {
      return delivery_.machines().at(host).boards.empty() || seconds_had(host) >= seconds;
    });
    return hosts;
  }

  void require_result_for_each_gpu(const Rule& rule) {
    std::map<const Run*, std::vector<bool>> answered;  // [rank]
    for (const Row* row : answers_[&rule]) {
      std::vector<bool>& ranks = answered.try_emplace(row->run, row->run->results.ranks.size()).first->second;
      for (const int rank : *row->ranks) ranks[rank] = true;
    }
    const Hosts hosts = hosts_lacking([&](const Board& board) {
      return std::ranges::any_of(board.appearances, [&](const Board::Appearance& seen) {
        const auto ranks = answered.find(seen.run);
        return ranks != answered.end() && ranks->second[seen.rank];
      });
    });
    if (answered.empty() && delivery_.machines().empty()) {
      table_.add({{.required = true, .detail = "nothing in the results measures it"}, &rule});
    } else if (answered.empty()) {
      add_gap(rule, hosts, {{.detail = "nothing in the results measures it"}});
    } else {
      add_gap(rule, hosts,
              {{.detail = "it has no result for the present GPUs of " + slurm_host_list(to_vector(hosts)),
                .advice = "Run 'accept' on these hosts."}});
    }
  }

  /// A board is in one host only. Whatever has taken its place in the other was never tested there.
  void require_boards_in_place() {
    for (const std::string& host : candidates_) {
      for (const Board& board : delivery_.machines().at(host).boards) {
        if (board.moved_to.empty()) continue;
        const auto& [run, rank] = board.appearances.back();
        add_gap(rules::inventory, {host},
                {{.detail = fmt::format("{}, has since been found in {}, so what {} holds in its place is untested",
                                        name_of_rank(run->results, rank), board.moved_to, host),
                  .advice = "Retest both hosts after boards change places."}});
      }
    }
  }

  /// The candidates for which the rule has neither a result between hosts nor a gap.
  Hosts hosts_with_untested_links(const Rule& rule) {
    Hosts hosts = candidates_;
    for (const Row* row : answers_[&rule]) {
      for (const std::string& host : row->hosts) {
        const bool tested = row->conditions.across_hosts && delivery_.had_present_machine(*row->run, host);
        if (tested || row->is_gap()) hosts.erase(host);
      }
    }
    return hosts;
  }

  void require_tested_links(const Rule& rule, std::string_view links) {
    if (answers_[&rule].empty()) return;  // a gap says so already
    const Hosts hosts = hosts_with_untested_links(rule);
    add_gap(rule, hosts,
            {{.detail = fmt::format("no test crossed {} from {}", links, slurm_host_list(to_vector(hosts))),
              .advice = "Run 'accept' or 'collectives' on these hosts together with others.",
              .conditions = {.across_hosts = true}}});
  }

  void require_test_across_rails() {
    if (!first_job_measured(rules::all_to_all)) return;
    Hosts hosts = hosts_with_untested_links(rules::all_to_all);
    for (const std::string& host : hosts_with_untested_links(rules::fabric)) hosts.erase(host);  // they have that gap
    add_gap(rules::all_to_all, hosts,
            {{.detail = "no test crossed the rails from " + slurm_host_list(to_vector(hosts)),
              .advice = "A late node, or a new GPU, owes the same tests as the others. Retest it with the first run's "
                        "plan, together with others.",
              .conditions = {.across_hosts = true}}});
  }

  /// Without an `accept`, the training may be the only traffic that has crossed a host's links.
  void require_training_across_hosts() {
    if (delivery_.machines().size() < 2) return;
    Hosts hosts;
    for (const auto& [host, status] : node_statuses(table_)) {
      if (status <= Node::Status::waived) hosts.insert(host);
    }
    for_each_finished_group(delivery_, [&](const Run& run, const std::vector<std::string>& together) {
      for (const std::string& host : together) {
        if (together.size() > 1 && delivery_.had_present_machine(run, host)) hosts.erase(host);
      }
    });
    for (const Row* row : answers_[&rules::fabric]) {
      for (const std::string& host : row->hosts) {
        if (row->conditions.across_hosts && delivery_.had_present_machine(*row->run, host)) hosts.erase(host);
      }
    }
    add_gap(rules::coverage, hosts,
            {{.detail = "no test crossed the network from " + slurm_host_list(to_vector(hosts)),
              .advice = "Run these hosts in one job with others.",
              .conditions = {.across_hosts = true}}});
  }

  void add_owed(Hosts hosts, const Run& run, const std::string& what) {
    std::erase_if(hosts, [&](const std::string& host) { return !owing_.insert(host).second; });
    Row gap{{.detail = fmt::format("the GPUs of {} have not all had {} of {}", slurm_host_list(to_vector(hosts)), what,
                                   job_of(run)),
             .advice = "A late node, or a new GPU, owes the same tests as the others. Retest it with that run's plan.",
             .conditions = {.across_hosts = delivery_.machines().size() > 1}}};
    gap.plan_owed = &run;
    add_gap(rules::plan, hosts, std::move(gap));
  }

  void require_the_same_tests() {
    for (const Row* row : answers_[&rules::plan]) {
      if (row->is_gap()) owing_.insert(row->hosts.begin(), row->hosts.end());
    }
    const double share = table_.policy().value(coverage_limits::share_of_training);
    const OwedTests owed = owed_tests(delivery_, table_.policy());
    if (owed.soak_run != nullptr) {
      const auto had = [&](const std::string& host) { return table_.soaks.seconds_of(host); };
      add_owed(hosts_short_of(share * owed.soak_seconds, had), *owed.soak_run,
               fmt::format("the {} soak", duration_of(owed.soak_seconds)));
    }
    if (owed.checked_soak_run != nullptr) {
      const auto had = [&](const std::string& host) {
        return table_.soaks.seconds_of(host, SoakLedger::Steps::checked);
      };
      add_owed(hosts_short_of(share * owed.checked_soak_seconds, had), *owed.checked_soak_run,
               fmt::format("the {} checked soak", duration_of(owed.checked_soak_seconds)));
    }
    for (const auto& [owed_in, test] : owed.training) {
      std::set<const Run*> enough;
      for (const Run* run : delivery_.runs()) {
        if (trains_as_long(run->results, *test, share)) enough.insert(run);
      }
      const auto was_in_one = [&](const Board& board) {
        return std::ranges::any_of(board.appearances, [&](const auto& seen) { return enough.contains(seen.run); });
      };
      add_owed(hosts_lacking(was_in_one), *owed_in, "a test as long as " + test->name);
    }
    if (owed.burn_run != nullptr) {
      const auto had = [&](const std::string& host) { return burn_seconds_of(delivery_.machines().at(host)); };
      add_owed(hosts_short_of(share * owed.burn_seconds, had), *owed.burn_run,
               fmt::format("the {} burn", duration_of(owed.burn_seconds)));
    }
  }

  Table& table_;
  const Delivery& delivery_;
  std::map<const Rule*, std::vector<const Row*>> answers_;
  Hosts candidates_;
  Hosts owing_;                 ///< a gap in `plan` holds these back already
  const Run* first_ = nullptr;  ///< the first `accept`; null without one
};

/// Hosts that have never run together may lie on either side of a spine that no test has crossed.
void require_one_run_together(Table& table, const Hosts& accepted) {
  const double share = table.policy().value(coverage_limits::nodes_together);
  const std::size_t together = most_together(table.delivery, accepted);
  if (static_cast<double>(together) + rounding_error >= share * static_cast<double>(accepted.size())) return;
  Row gap{{.required = true,
           .part = {.kind = Part::Kind::cluster},
           .detail = fmt::format("no run had more than {} of the {} together, and {:g}% are needed", together,
                                 counted(accepted.size(), "accepted node"), 100 * share),
           .advice = "Run once more on all the nodes, and judge all the files together."},
          &rules::coverage};
  gap.derived = true;
  table.add(std::move(gap));
}

int most_that_trained_together(const Delivery& delivery, const Hosts& accepted) {
  std::ptrdiff_t most = 0;
  for_each_finished_group(delivery, [&](const Run& run, const std::vector<std::string>& together) {
    const auto counts = [&](const std::string& host) {
      return accepted.contains(host) && delivery.had_present_machine(run, host);
    };
    most = std::max(most, std::ranges::count_if(together, counts));
  });
  return static_cast<int>(most);
}

/// Of the boards that the accepted hosts hold now; or if there are none, of any host.
std::int64_t fewest_checked_steps(const Delivery& delivery, const Hosts& accepted) {
  std::map<const Run*, std::vector<std::int64_t>> by_run;
  for (const Run* run : delivery.runs()) by_run[run] = checked_steps_by_rank(run->results);
  std::optional<std::int64_t> fewest;
  for (const auto& [host, machine] : delivery.machines()) {
    if (!accepted.empty() && !accepted.contains(host)) continue;
    for (const Board& board : machine.boards) {
      const auto steps = static_cast<std::int64_t>(
          total_over_runs(board, [&](const Run& run, int rank) { return static_cast<double>(by_run.at(&run)[rank]); }));
      fewest = std::min(steps, fewest.value_or(steps));
    }
  }
  return fewest.value_or(0);
}

/// Adds the tests of a run that sets the bar, in place of the shorter ones that they cover.
void add_owed_training(OwedTests& owed, const Run& run, bool may_lengthen, double share) {
  for (const TrainingTest& test : run.results.training) {
    if (is_soak(test.name) || !ran_to_the_end(test)) continue;
    const auto is_of_earlier_job = [&](const auto& each) {
      return job_of(*each.first) != job_of(run) && same_workload(*each.second, test);
    };
    const auto earlier = std::ranges::find_if(owed.training, is_of_earlier_job);
    if (earlier != owed.training.end()) {
      if (!may_lengthen || trains_as_long(earlier->first->results, test, share)) continue;
      std::erase_if(owed.training, [&](const auto& each) {
        return is_of_earlier_job(each) && trains_as_long(run.results, *each.second, 1);
      });
    }
    owed.training.emplace_back(&run, &test);
  }
}

}  // namespace

OwedTests owed_tests(const Delivery& delivery, const Policy& policy) {
  OwedTests owed;
  const Run* first = nullptr;
  for (const Run* run : delivery.runs()) {
    if (!run->results.from_accept()) continue;
    if (first == nullptr) first = run;
    const bool had_most_nodes = 2 * delivery.ranks_by_host(*run).size() > delivery.machines().size();
    if (job_of(*run) != job_of(*first) && !had_most_nodes) continue;
    // A retest of a part of the nodes may have been lengthened to show one node's fault. That is not owed by the rest.
    const bool may_lengthen = has_nearly_all_hosts_of(*run, *first, delivery, policy);
    const double soak_seconds = planned_soak_seconds(run->results);
    const Run& first_attempt = *delivery.attempts_until(*run).front();  // a long soak loses nodes on its way
    const bool soaks_the_fleet = job_of(*run) == job_of(*first) || may_lengthen ||
                                 has_nearly_all_hosts_of(first_attempt, *first, delivery, policy);
    const bool is_longer_soak = soaks_the_fleet && finished_its_soaks(run->results) && soak_seconds > owed.soak_seconds;
    if (soak_seconds > 0 && (owed.soak_run == nullptr || is_longer_soak)) {
      owed.soak_seconds = soak_seconds;
      owed.soak_run = run;
    }
    const bool sets_the_soak = owed.soak_run != nullptr && job_of(*owed.soak_run) == job_of(*run);
    if (sets_the_soak && has_checked_soak(run->results) && soak_seconds > owed.checked_soak_seconds) {
      owed.checked_soak_seconds = soak_seconds;
      owed.checked_soak_run = run;
    }
    const double burn_seconds = burn_seconds_of_job(*run, delivery);
    if (burn_seconds > owed.burn_seconds && (may_lengthen || job_of(*run) == job_of(*first))) {
      owed.burn_seconds = burn_seconds;
      owed.burn_run = run;
    }
    add_owed_training(owed, *run, may_lengthen, policy.value(coverage_limits::share_of_training));
  }
  return owed;
}

bool has_nearly_all_hosts_of(const Run& later, const Run& first, const Delivery& delivery, const Policy& policy) {
  const auto was_in_first = [&](const auto& host) { return !delivery.ranks_on(first, host.first).empty(); };
  const auto shared = static_cast<double>(std::ranges::count_if(delivery.ranks_by_host(later), was_in_first));
  const auto all = static_cast<double>(delivery.ranks_by_host(first).size());
  return shared + rounding_error >= policy.value(coverage_limits::nodes_together) * all;
}

std::size_t most_together(const Delivery& delivery, const std::set<std::string>& hosts) {
  std::size_t most = std::min<std::size_t>(hosts.size(), 1);
  for (const Run* run : delivery.runs()) {
    if (!run->results.complete) continue;
    const auto counts = [&](const auto& host) {
      return hosts.contains(host.first) && delivery.had_present_machine(*run, host.first);
    };
    most = std::max<std::size_t>(most, std::ranges::count_if(delivery.ranks_by_host(*run), counts));
  }
  return most;
}

Coverage add_missing_evidence(Table& table) {
  MissingEvidence(table).add_gaps();
  require_ordered_terms(table);
  Hosts accepted;
  std::optional<double> least_soak_seconds;
  for (const auto& [host, status] : node_statuses(table)) {
    if (status > Node::Status::waived) continue;
    accepted.insert(host);
    least_soak_seconds = std::min(table.soaks.seconds_of(host), least_soak_seconds.value_or(HUGE_VAL));
  }
  require_one_run_together(table, accepted);
  return {most_that_trained_together(table.delivery, accepted), least_soak_seconds.value_or(0),
          fewest_checked_steps(table.delivery, accepted)};
}

}  // namespace gpuaccept::acceptance
