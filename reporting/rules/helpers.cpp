#include "reporting/rules/helpers.hpp"

#include <cmath>

#include "reporting/evidence/evidence.hpp"
#include "reporting/evidence/threads.hpp"
#include "reporting/rules/suspects.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

/// If every group falls short and most of them fail, the evidence points at what their hosts share, and at no one host.
void join_groups_that_fail_alike(Grades& grades, std::size_t groups) {
  Part shared{.kind = Part::Kind::group};
  std::size_t failing = 0;
  std::size_t short_groups = 0;
  for (const PartResult& row : grades.rows) {
    short_groups += falls_short(row.status) ? 1 : 0;
    if (row.status != Status::fail) continue;
    ++failing;
    shared.hosts.insert(row.part.hosts.begin(), row.part.hosts.end());
    shared.ranks.insert(row.part.ranks.begin(), row.part.ranks.end());
  }
  if (short_groups < groups || 2 * failing <= groups || shared.hosts.size() < 2) return;
  std::ranges::stable_sort(grades.rows, &PartResult::is_worse_than);
  grades.rows.erase(grades.rows.begin() + 1, grades.rows.begin() + static_cast<std::ptrdiff_t>(failing));
  grades.rows.front().part = shared;
  grades.rows.front().detail += fmt::format("; {} of {} groups fail, of which this is the worst", failing, groups);
}

/// A limit may cut through a fleet whose hosts are all alike. A host that fails by a hair is then no worse than the
/// rest, so the evidence does not point at it. `values` are those of all the groups.
void spare_hosts_like_the_rest(Grades& grades, std::vector<double> values, const Policy& policy) {
  if (values.size() < 2) return;
  std::ranges::sort(values);
  const std::size_t quarter = values.size() / 4;
  for (PartResult& row : grades.rows) {
    if (row.status != Status::fail || !row.value || row.part.hosts.size() != 1) continue;
    const bool more_is_better = row.comparison.starts_with('>');
    const double of_better_groups = more_is_better ? values[values.size() - 1 - quarter] : values[quarter];
    if (std::abs(*row.value - of_better_groups) <= policy.value(groups_alike))
      blame_the_fleet(row.part, "hosts that are all near the limit");
  }
}

Grades grades_of_groups(const analysis::Performance& test, const Case& the_case, const GroupJudge& judge_group) {
  Grades grades;
  std::optional<PartResult> nearest_pass;
  std::vector<int> passed;
  std::vector<double> values;
  for (const analysis::Performance& group : test.groups) {
    PartResult row = speed_row(judge_group(group, the_case), test.on_gpu, the_case.criteria.policy);
    if (row.value) values.push_back(*row.value);
    if (severity(row.status) > severity(Status::pass)) {
      row.part = part_of_group(group);
      if (falls_short(row.status)) row.detail.insert(0, slurm_host_list(to_vector(group.hosts)) + ": ");
      grades.add(std::move(row));
      continue;
    }
    append(passed, group.ranks);
    if (!nearest_pass || row.is_worse_than(*nearest_pass)) nearest_pass = std::move(row);
  }
  join_groups_that_fail_alike(grades, test.groups.size());
  if (test.hosts.size() > 1) spare_hosts_like_the_rest(grades, std::move(values), the_case.criteria.policy);
  if (!nearest_pass) return grades;
  if (nearest_pass->status == Status::pass)
    nearest_pass->detail += fmt::format("; the worst of {} groups", test.groups.size());
  nearest_pass->ranks = passed;
  grades.add(nearest_pass);
  return grades;
}

}  // namespace

Measures measures_of(const Results& results, const Policy& policy) {
  return analysis::measures_of(results, std::nullopt, policy.value(late_sample));
}

Case::Case(const Evidence& all_evidence, const Criteria& its_criteria, WithoutTests /*unused*/)
    : evidence(all_evidence), criteria(its_criteria) {
  for (const Run* run : in_order_of_time(evidence)) runs_[run->file] = run;
}

Case::Case(const Evidence& all_evidence, const Criteria& its_criteria)
    : Case(all_evidence, its_criteria, WithoutTests{}) {
  const Policy& policy = criteria.policy;
  for (const Run* run : evidence.results_files())
    measures_[run] = std::async(launch_for(run->results), [run, &policy] { return measures_of(run->results, policy); });
  const analysis::TrendRules rules{policy.value(least_steps_for_trend), policy.value(least_steps_for_own_drift)};
  for (CombinedTest& test : combine_tests(evidence, policy.value(most_inconsistency) + rounding_error, rules)) {
    for (const TrainingTest* stored : test.source.stored) names_[stored] = test.performance.name;
    tests.push_back(std::move(test.performance));
    sources_.push_back(std::move(test.source));
  }
}

Part part_of_ranks(Part::Kind kind, const Results& results, const std::vector<int>& ranks, std::string name) {
  Part part{.kind = kind, .ranks = {ranks.begin(), ranks.end()}, .name = std::move(name)};
  for (const int rank : ranks) part.hosts.insert(results.ranks.at(rank).host);
  return part;
}

Part part_of_gpu(const Results& results, int rank) { return part_of_ranks(Part::Kind::gpu, results, {rank}); }

Part part_of_host(const std::string& host) { return {Part::Kind::host, {host}}; }

Part part_of_group(const analysis::Performance& group) {
  return {Part::Kind::group, group.hosts, {group.ranks.begin(), group.ranks.end()}};
}

void blame_the_fleet(Part& part, std::string name) {
  part.kind = Part::Kind::fleet;
  part.name = std::move(name);
}

bool stands_out(const analysis::PeerComparison& part, const Thresholds& thresholds) {
  if (part.shortfall < part.scatter) return false;
  return thresholds.front().crossed_by(part.shortfall) ||
         (thresholds.back().crossed_by(part.shortfall) && part.shortfall > part.spread);
}

Thresholds excusing_the_spread(const Thresholds& thresholds, double shortfall) {
  return thresholds.back().crossed_by(shortfall) ? Thresholds{thresholds.front()} : thresholds;
}

PartResult with_advice(PartResult row, std::string_view advice) {
  if (falls_short(row.status)) row.advice = advice;
  return row;
}

std::optional<PartResult> without_telemetry(const Results& results) {
  if (on_cpus(results.ranks)) return PartResult{.detail = "no GPU was used"};
  if (results.telemetry.empty()) return PartResult{.detail = "the results hold no telemetry"};
  return std::nullopt;
}

PartResult speed_row(PartResult row, bool on_gpu, const Policy& policy) {
  if (!on_gpu && !policy.enabled(judge_speed_on_cpu)) {
    row = {.status = Status::not_applicable, .value = row.value, .detail = "not judged on CPUs"};
  }
  row.unit = "fraction";
  return row;
}

decltype(Rule::of_test) for_each_group(const GroupJudge& judge_group) {
  return [=](const analysis::Performance& test, const Case& the_case) -> Grades {
    const Policy& policy = the_case.criteria.policy;
    if (test.repeats.empty()) return speed_row({.detail = "no step was timed"}, test.on_gpu, policy);
    if (test.groups.empty()) return speed_row(judge_group(test, the_case), test.on_gpu, policy);
    return grades_of_groups(test, the_case, judge_group);
  };
}

decltype(Rule::of_test) for_each_group_with_steps(const GroupJudge& judge_group) {
  return [judge_test = for_each_group(judge_group)](const analysis::Performance& test, const Case& the_case) {
    return test.imported ? Grades() : judge_test(test, the_case);
  };
}

void GpuGrades::add(int rank, PartResult row) {
  if (row.status != Status::pass) return grades_.add(std::move(row));
  if (rank >= 0) passed_.push_back(rank);
  if (!nearest_ || row.is_worse_than(*nearest_)) nearest_ = std::move(row);
}

Grades GpuGrades::finish(std::string detail) {
  if (nearest_) {
    nearest_->part = {};
    nearest_->detail = std::move(detail);
    nearest_->ranks = std::move(passed_);
    grades_.add(std::move(nearest_));
  }
  return std::move(grades_);
}

double seconds_trained_by(const Results& results, double time_seconds) {
  double seconds = 0;
  for (const TrainingTest& test : results.training) {
    for (std::size_t row = 0; row < test.repeat_end_seconds.size(); row += test.ranks.size())
      seconds += std::fmax(0, std::min(test.repeat_end_seconds[row], time_seconds) - test.repeat_start_seconds[row]);
  }
  return seconds;
}

std::string key_of(const Workload& work) {
  return fmt::format("{} {} {} {} {} {} {} {} {} {}{}{}", work.model, work.size, work.precision,
                     work.batch_size_per_gpu, work.seq_length, work.num_classes, work.layers, work.gradient_buckets,
                     work.shard, work.attention, work.checked ? " checked" : "", recipe_flags(work));
}

}  // namespace gpuaccept::acceptance
