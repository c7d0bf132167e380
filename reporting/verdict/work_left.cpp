#include "reporting/verdict/work_left.hpp"

#include <cmath>
#include <memory>

#include "reporting/verdict/judge.hpp"
#include "reporting/verdict/soak_credit.hpp"

namespace gpuaccept::acceptance {
namespace {

/// A stage ends with a fingerprint, when all its tests and the probes of the hot GPUs are done.
bool was_concluded(const Results& attempt, const TrainingTest& test) {
  double end_seconds = -HUGE_VAL;
  for (const double seconds : test.repeat_end_seconds) end_seconds = std::fmax(end_seconds, seconds);
  return std::ranges::any_of(attempt.probes.digests, [&](const DigestRound& round) {
    return round.subject == probe::fingerprint && round.time_seconds >= end_seconds;
  });
}

/// After its last step, a group compares its weights and then exchanges known values. A hang may cut those off.
bool ran_with_its_comparisons(const Results& attempt, const TrainingTest& test) {
  const bool job_went_on = &test != &attempt.training.back() || was_concluded(attempt, test);
  const bool was_compared = !test.workload.checked && (test.world_size() == 1 || test.collective_checks > 0);
  return ran_to_the_end(test) && (job_went_on || was_compared);
}

void note_unconcluded(WorkDone& done, const Results& attempt) {
  for (const TrainingTest& test : attempt.training) {
    std::erase_if(done.unconcluded,
                  [&](const Workload& work) { return analysis::workload_difference(work, test.workload).empty(); });
    if (!ran_to_the_end(test) || !was_concluded(attempt, test)) done.unconcluded.push_back(test.workload);
  }
}

/// Finds the new attempt's GPUs in the earlier ones. A board that was replaced in between is in none.
class EarlierAttempts {
 public:
  EarlierAttempts(const Evidence& evidence, const Criteria& criteria)
      : delivery_(evidence),
        now_(evidence.runs.front()),
        policy_(criteria.policy),
        verdict_(judge(evidence, criteria)) {
    for (const Run& attempt : evidence.attempts) new_ranks_[&attempt].assign(attempt.results.ranks.size(), gone);
    for (const auto& [host, machine] : delivery_.machines()) {
      for (const Board& board : machine.boards) {
        const auto present = std::ranges::find(board.appearances, &now_, &Board::Appearance::run);
        if (present == board.appearances.end()) continue;
        for (const auto& [run, rank] : board.appearances) {
          if (run != &now_) new_ranks_[run][rank] = present->rank;
        }
      }
    }
  }

  void add_finished_test(WorkDone& done, const Run& attempt, const TrainingTest& test,
                         const PlannedTest& planned) const {
    const std::set<std::string> suspects = lost_hosts_that_failed(attempt, test);
    const auto is_suspect = [&](const std::string& host) { return suspects.contains(host); };
    WorkDone::Test finished{planned.row_number, test.workload, planned.seconds, test.world_size(),
                            std::cmp_equal(test.world_size(), attempt.results.ranks.size())};
    for (std::size_t first = 0; first < test.ranks.size(); first += test.world_size()) {
      const std::span<const int> group = std::span(test.ranks).subspan(first, test.world_size());
      if (std::ranges::any_of(delivery_.hosts_of(attempt, group), is_suspect)) continue;
      for (const int rank : group) finished.ranks.push_back(new_ranks_.at(&attempt)[rank]);
    }
    std::erase(finished.ranks, gone);
    done.tests.push_back(std::move(finished));
  }

  /// A row has two soaks where its groups do not divide the nodes. A GPU that was in both has had the row once.
  void add_soaks(WorkDone& done, const Run& attempt) const {
    std::map<int, WorkDone::Soak> by_row;
    for (const PlannedTest& planned : attempt.results.plan.tests) {
      const TrainingTest* test = training_named(attempt.results, planned.name);
      if (test == nullptr || !is_soak(test->name)) continue;
      const WorkDone::Soak empty{planned.row_number, test->workload, std::vector<double>(now_.results.ranks.size())};
      std::vector<double>& seconds = by_row.try_emplace(planned.row_number, empty).first->second.seconds;
      const std::vector<double> credit = credit_for_soak(attempt.results, *test, policy_);
      for (const int rank : test->ranks) {
        const int new_rank = new_ranks_.at(&attempt)[rank];
        if (new_rank != gone) seconds[new_rank] = std::max(seconds[new_rank], credit[rank]);
      }
    }
    append(done.soaks, values_of(by_row));
  }

  double least_burn_seconds() const {
    return std::ranges::min(transformed(delivery_.ranks_by_host(now_), [&](const auto& host) {
      return burn_seconds_of(delivery_.machines().at(host.first));
    }));
  }

 private:
  static constexpr int gone = -1;

  /// Such a node may have held its group back, so only a test without it can show the others' speed.
  std::set<std::string> lost_hosts_that_failed(const Run& attempt, const TrainingTest& test) const {
    std::set<std::string> hosts;
    for (const PartResult& row : verdict_.parts) {
      const bool of_this_test = row.file == attempt.file && row.test.substr(0, row.test.find('#')) == test.name;
      if (of_this_test && (row.status == Status::fail || row.effect)) hosts.insert(row.hosts.begin(), row.hosts.end());
    }
    std::erase_if(hosts, [&](const std::string& host) { return !delivery_.ranks_on(now_, host).empty(); });
    return hosts;
  }

  Delivery delivery_;
  const Run& now_;
  const Policy& policy_;
  Verdict verdict_;
  std::map<const Run*, std::vector<int>> new_ranks_;  ///< [rank of that attempt]
};

bool is_of_row(const auto& done, const WantedTest& test) {
  return done.row_number == test.row_number && analysis::workload_difference(done.workload, test.workload).empty();
}

bool holds_for_each_rank(const WantedTest& test, const std::function<bool(int)>& holds) {
  return std::ranges::all_of(test.groups, [&](const auto& group) { return std::ranges::all_of(group, holds); });
}

/// Each GPU must have had the test in a group of this size, but with any partners. The whole job may have shrunk.
bool is_finished(const WantedTest& test, const WorkDone& done, std::size_t ranks) {
  const std::size_t world_size = test.groups.front().size();
  std::vector<bool> had_it(ranks);
  for (const WorkDone::Test& earlier : done.tests) {
    const bool as_large =
        std::cmp_equal(earlier.world_size, world_size) || (earlier.on_all_ranks && world_size == ranks);
    if (!is_of_row(earlier, test) || !as_large || earlier.planned_seconds < test.seconds) continue;
    for (const int rank : earlier.ranks) had_it[rank] = true;
  }
  return holds_for_each_rank(test, [&](int rank) { return had_it[rank]; });
}

/// The GPU with the least credit decides.
double soak_seconds_left(const WantedTest& test, const WorkDone& done, std::size_t ranks) {
  std::vector<double> credit(ranks);
  for (const WorkDone::Soak& earlier : done.soaks) {
    if (is_of_row(earlier, test)) std::ranges::transform(credit, earlier.seconds, credit.begin(), std::plus{});
  }
  double least = HUGE_VAL;
  for (const std::vector<int>& group : test.groups) {
    for (const int rank : group) least = std::min(least, credit[rank]);
  }
  return test.seconds - least;
}

}  // namespace

WorkDone work_done(Results& results, const Criteria& criteria) {
  // A benchmark keeps its own list of what is left.
  if (results.earlier_attempts.empty() || results.from_benchmark()) return {};
  Evidence evidence;
  evidence.add({"results",
                {.provenance = results.provenance,
                 .ranks = results.ranks,
                 .set_aside = results.set_aside,
                 .earlier_attempts = std::exchange(results.earlier_attempts, {})}});
  const std::shared_ptr<void> give_back(nullptr, [&](void* /*nothing*/) {
    for (Run& attempt : evidence.attempts) results.earlier_attempts.push_back(std::move(attempt.results));
  });
  const EarlierAttempts earlier(evidence, criteria);
  WorkDone done{.burn_seconds = earlier.least_burn_seconds()};
  for (const Run& attempt : evidence.attempts) {
    earlier.add_soaks(done, attempt);
    note_unconcluded(done, attempt.results);
    for (const PlannedTest& planned : attempt.results.plan.tests) {
      const TrainingTest* test = training_named(attempt.results, planned.name);
      if (test != nullptr && !is_soak(test->name) && ran_with_its_comparisons(attempt.results, *test))
        earlier.add_finished_test(done, attempt, *test, planned);
    }
  }
  return done;
}

std::vector<std::optional<double>> work_left(const std::vector<WantedTest>& tests, const WorkDone& done,
                                             std::size_t ranks) {
  std::vector<std::optional<double>> left(tests.size());
  std::vector<bool> trains(ranks);
  bool exchanges = false;
  const auto run = [&](std::size_t at, double seconds) {
    const WantedTest& test = tests[at];
    left[at] = test.soak ? std::min(test.seconds, std::max(seconds, test.shortest_seconds)) : test.seconds;
    exchanges = exchanges || test.groups.front().size() > 1;
    for (const std::vector<int>& group : test.groups) {
      for (const int rank : group) trains[rank] = true;
    }
  };
  for (std::size_t at = 0; at < tests.size(); ++at) {
    const WantedTest& test = tests[at];
    if (test.groups.empty()) continue;
    const double seconds = test.soak ? soak_seconds_left(test, done, ranks) : test.seconds;
    // A soak of so many steps has no length that credit could shorten.
    const bool is_due = test.soak ? seconds > 0 || test.seconds == 0 : !is_finished(test, done, ranks);
    if (is_due) run(at, seconds);
  }
  for (const Workload& work : done.unconcluded) {
    std::vector<std::size_t> places;
    for (std::size_t at = 0; at < tests.size(); ++at) {
      if (!tests[at].groups.empty() && analysis::workload_difference(work, tests[at].workload).empty())
        places.push_back(at);
    }
    const auto is_due = [&](std::size_t at) { return left[at].has_value(); };
    if (!places.empty() && std::ranges::none_of(places, is_due)) run(places.back(), 0);
  }
  for (std::size_t at = tests.size(); at-- > 0;) {
    const WantedTest& test = tests[at];
    if (left[at] || test.groups.empty()) continue;
    const bool has_idle_rank = !holds_for_each_rank(test, [&](int rank) { return trains[rank]; });
    if (has_idle_rank || (!exchanges && test.groups.front().size() > 1)) run(at, 0);
  }
  return left;
}

}  // namespace gpuaccept::acceptance
