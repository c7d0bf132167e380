// One fault, one finding. A group runs at the pace of its slowest part, so a slow group with a faulty part in it is
// that part's effect.
#include "reporting/rules/all_rules.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

/// Whether the row judges the pace of several parts together.
bool is_pace_of_group(const Row& row) {
  if (can_be_culprit(row.part.kind) || row.run == nullptr) return false;
  const bool of_slow_links = row.part.kind == Part::Kind::group && row.rule->slows_its_groups;
  const bool of_ordered_training = row.rule == &rules::order && row.training != nullptr;
  return of_slow_links || of_ordered_training || row.rule->follows_slowest;
}

/// Whether the cause, which shares a host with the group, is enough to have held it back.
bool could_explain(const Row& cause, const Row& group) {
  if (&cause == &group || severity(cause.status) < severity(group.status)) return false;
  if (is_pace_of_group(cause)) return cause.run == group.run && cause.ranks->size() < group.ranks->size();
  const bool between_hosts = cause.part.kind == Part::Kind::adapter || cause.conditions.across_hosts;
  if (between_hosts && group.hosts.size() == 1) return false;
  if (cause.board == nullptr || cause.run != group.run) return true;
  return std::ranges::binary_search(*group.ranks, cause.ranks->front());
}

/// The share of its pace that the part was measured to have lost; 0 for a fault that is no loss of pace, such as heat.
double pace_lost_by(const Row& cause) {
  const bool is_shortfall = cause.unit == "fraction" && cause.comparison.starts_with('<');
  return is_shortfall ? std::clamp(cause.value.value_or(0), 0.0, 0.999) : 0;
}

/// Whether a loss of this kind shows in what the group's rule measures.
bool shows_in(const Row& cause, const Row& group) {
  const Slowdown slowdown = cause.conditions.slowdown;
  if (slowdown == Slowdown::in_pauses || (is_pace_of_group(cause) && cause.rule == group.rule)) return true;
  switch (group.rule->pace) {
    case PaceOf::whole_steps:
      return slowdown != Slowdown::none;
    case PaceOf::exchanges:
      return slowdown == Slowdown::of_exchanges;
    case PaceOf::changes:
      return slowdown == Slowdown::of_own_steps_later;
  }
  return false;
}

/// Whether the group would have met the limit that it crossed, had the cause not slowed it.
bool accounts_for(const Row& cause, const Row& group) {
  const bool of_links = group.training == nullptr;
  const bool cause_is_link = cause.part.kind == Part::Kind::adapter || cause.conditions.across_hosts;
  if (!group.value || !group.threshold || (of_links && !cause_is_link)) return false;
  if (!shows_in(cause, group)) return false;
  const double pace = 1 - pace_lost_by(cause);
  if (group.comparison.starts_with('>')) return *group.value / pace > *group.threshold;
  return 1 - (1 - *group.value) / pace < *group.threshold;
}

bool spans_hosts(const TrainingTest& test, const Results& results) {
  return results.ranks[test.ranks.front()].host != results.ranks[test.ranks[test.world_size() - 1]].host;
}

/// The test whose other groups can show that a slow group has no second fault: its own, or else the largest that had
/// several. Groups inside a host say nothing of a test between hosts.
const TrainingTest* witness_for(const TrainingTest& own, const Results& results) {
  if (own.groups > 1) return &own;
  const TrainingTest* witness = nullptr;
  for (const TrainingTest& test : results.training) {
    const bool alike = test.workload == own.workload && spans_hosts(test, results) == spans_hosts(own, results);
    const bool larger = witness == nullptr || test.world_size() > witness->world_size();
    if (test.groups > 1 && alike && larger) witness = &test;
  }
  return witness;
}

class Explanation {
 public:
  explicit Explanation(Table& table) : table_(table) {
    for (Row& row : table.rows) {
      if (row.status == Status::pass && row.training != nullptr && !row.ranks->empty())
        passed_[row.rule].emplace(row.training, row.run);
      if (row.status == Status::pass && row.conditions.across_hosts && row.rule->slows_its_groups) {
        for (const std::string& host : row.hosts) runs_with_sound_links_[host].insert(row.run);
      }
      if (!falls_short(row.status)) continue;
      if (is_pace_of_group(row)) {
        groups_.push_back(&row);
      } else if (row.rule->slows_its_groups) {
        add_cause(row);
      }
    }
  }

  void explain() {
    // A small slow group explains the larger ones that it is in, as halving the hosts would.
    std::ranges::stable_sort(groups_, {}, [](const Row* row) { return row->ranks->size(); });
    for (Row* group : groups_) {
      if (!group->replaced) explain(*group);
      if (group->effect || (group->replaced && holds_a_cause(*group))) continue;
      add_cause(*group);
      if (group->part.kind == Part::Kind::group && group->hosts.size() == 1) blame_its_host(*group);
    }
  }

 private:
  void add_cause(const Row& row) {
    for (const std::string& host : row.part.hosts) causes_by_host_[host].push_back(&row);
  }

  /// Such a group must not count as a cause of its own, beside the part that slowed it.
  bool holds_a_cause(const Row& group) {
    return std::ranges::any_of(group.hosts, [&](const std::string& host) {
      return std::ranges::any_of(causes_by_host_[host], [&](const Row* cause) {
        return cause->run == group.run && !is_pace_of_group(*cause) && could_explain(*cause, group);
      });
    });
  }

  /// A small retest has no other group, so one of the same workload and size may stand in, from its run or before.
  bool same_test_has_passed(const Row& group) {
    return std::ranges::any_of(passed_[group.rule], [&](const auto& entry) {
      const auto& [test, run] = entry;
      const bool alike = same_workload(*test, *group.training) && test->world_size() == group.training->world_size();
      return alike && test != group.training && table_.delivery.place_of(*run) <= table_.delivery.place_of(*group.run);
    });
  }

  /// Whether the same check has passed without the causes: on other groups, or for links, in another run.
  bool passes_elsewhere(const Row& group) {
    if (group.training != nullptr) {
      return passed_[group.rule].contains(witness_for(*group.training, group.run->results)) ||
             same_test_has_passed(group);
    }
    return std::ranges::all_of(group.hosts, [&](const std::string& host) {
      const std::set<const Run*>& runs = runs_with_sound_links_[host];
      return !causes_by_host_[host].empty() || runs.size() > runs.count(group.run);
    });
  }

  /// Whether the cause was there when the group ran, and a later retest has found the part sound.
  bool was_repaired_since(const Row& cause, const Row& group) const {
    const Delivery& delivery = table_.delivery;
    if (!cause.replaced || cause.retest == nullptr) return false;
    const std::size_t place = delivery.place_of(*group.run);
    return delivery.place_of(*cause.run) <= place && place < delivery.place_of(*cause.retest);
  }

  void explain(Row& group) {
    const Row* repaired = nullptr;
    bool accounted_for = false;
    for (const std::string& host : group.hosts) {
      for (const Row* cause : causes_by_host_[host]) {
        if (!could_explain(*cause, group)) continue;
        if (cause->replaced && !was_repaired_since(*cause, group)) continue;
        accounted_for = accounted_for || accounts_for(*cause, group);
        if (cause->replaced) {
          repaired = cause;
        } else {
          group.causes.push_back(cause);
        }
      }
    }
    leave_out_idle_links(group);
    // A second fault can hide behind a cause that is too small for the group's shortfall.
    group.excused = accounted_for && passes_elsewhere(group);
    group.effect = group.excused || !group.causes.empty();
    if (!group.effect || !group.causes.empty()) return;
    group.replaced = true;
    group.retest = repaired->retest;
    group.replaced_by = repaired->replaced_by;
    group.retest_remark = "the part that held the group back is sound now, and groups without it passed";
  }

  /// A slow link is not named as a cause beside a slow GPU that accounts for the group's pace by itself.
  static void leave_out_idle_links(Row& group) {
    const auto is_gpu_that_accounts = [&](const Row* cause) {
      return cause->part.kind == Part::Kind::gpu && cause->conditions.slowdown != Slowdown::of_exchanges &&
             accounts_for(*cause, group);
    };
    if (std::ranges::none_of(group.causes, is_gpu_that_accounts)) return;
    std::erase_if(group.causes, [](const Row* cause) {
      return can_be_culprit(cause->part.kind) &&
             (cause->part.kind == Part::Kind::adapter || cause->conditions.across_hosts);
    });
  }

  static void blame_its_host(Row& group) {
    const bool one_gpu = group.ranks->size() == 1;
    group.part.kind = one_gpu ? Part::Kind::gpu : Part::Kind::host;
    if (!one_gpu) return;
    group.board = &group.run->results.ranks[group.ranks->front()];
    group.part.serial = group.board->serial;
  }

  Table& table_;
  std::vector<Row*> groups_;
  std::map<std::string, std::vector<const Row*>> causes_by_host_;
  std::map<const Rule*, std::map<const TrainingTest*, const Run*>> passed_;  ///< by some group
  std::map<std::string, std::set<const Run*>> runs_with_sound_links_;        ///< by host
};

/// A node is set aside for a fault that is known already, unless it vanished.
void explain_set_aside(Table& table) {
  std::map<std::string_view, std::vector<const Row*>> faults_by_host;
  for (const Row& row : table.rows) {
    const bool rejects = !row.replaced && row.status == Status::fail && is_on_one_host(row.part.kind);
    if (rejects && row.rule != &rules::set_aside) faults_by_host[row.hosts.front()].push_back(&row);
  }
  for (Row& row : table.rows) {
    if (row.rule != &rules::set_aside || row.hosts.empty()) continue;
    row.causes = faults_by_host[row.hosts.front()];
    row.effect = !row.causes.empty();
  }
}

}  // namespace

void explain_groups(Table& table) {
  Explanation(table).explain();
  explain_set_aside(table);
}

}  // namespace gpuaccept::acceptance
