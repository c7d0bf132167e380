#include "reporting/rules/wrong_steps.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include <fmt/format.h>

#include "reporting/results/one_host.hpp"
#include "reporting/rules/coverage_limits.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

using WrongSteps = std::vector<const WrongStep*>;

constexpr std::string_view libraries_advice =
    "Drain nothing for this. Note the libraries that 'gpuaccept --version' lists, and rerun with other releases of "
    "cuDNN and cuBLAS.";

constexpr std::string_view experts_among_hosts = "experts that are divided among several hosts in";

/// "step 412", or "steps 412, 9051 and 3 more". `count` includes those that were not kept.
std::string steps_in_words(const WrongSteps& steps, std::int64_t count = 0) {
  constexpr std::size_t most_shown = 5;
  std::set<std::int64_t> numbers;
  for (const WrongStep* wrong : steps) numbers.insert(wrong->step);
  std::vector<std::int64_t> shown = to_vector(numbers);
  shown.resize(std::min(shown.size(), most_shown));
  const std::int64_t rest = std::max(count, std::ssize(numbers)) - std::ssize(shown);
  return fmt::format("step{} {}{}", shown.size() == 1 && rest == 0 ? "" : "s", joined(shown, ", "),
                     rest == 0 ? "" : fmt::format(" and {} more", rest));
}

std::string outcome_of_trace(const WrongSteps& steps) {
  const auto traced = std::ranges::find_if(steps, &WrongStep::traced);
  if (traced == steps.end()) return "";
  const std::string& op = (*traced)->first_wrong_op;
  return op.empty() ? "; it did not recur in a replay" : "; in a replay, the first to differ was " + op;
}

class WrongStepSearch {
 public:
  WrongStepSearch(const Results& results, const TrainingTest& test, const Policy& policy)
      : results_(results), test_(test), policy_(policy) {
    for (std::size_t place = 0; place < test.checked_ranks.size(); ++place) {
      record_of_[test.ranks[place]] = &test.checked_ranks[place];
      first_of_group_[test.ranks[place]] = test.ranks[place - place % test.world_size()];
      ++pool_sizes_[test.checked_ranks[place].pool];
    }
    for (const WrongCollective& wrong : test.wrong_collectives)
      groups_with_bad_links_.insert(first_of_group_[wrong.rank]);
  }

  Grades grades() {
    std::map<int, WrongSteps> of_links;                         // by the group's first rank
    std::map<int, std::map<int, WrongSteps>> unique, of_state;  // by pool, and then by rank
    std::map<int, WrongSteps> tied;                             // by pool
    for (const WrongStep& wrong : test_.wrong_steps) {
      if (!record_of_.contains(wrong.rank) || is_effect_of_links(wrong)) continue;
      const int pool = record_of_.at(wrong.rank)->pool;
      if (wrong.fault == StepFault::state) {
        of_state[pool][wrong.rank].push_back(&wrong);
      } else if (wrong.fault == StepFault::tied) {
        tied[pool].push_back(&wrong);
      } else if (is_of_gradients(wrong.fault)) {
        unique[pool][wrong.rank].push_back(&wrong);
      } else {
        of_links[first_of_group_.at(wrong.rank)].push_back(&wrong);
      }
    }
    for (const auto& [pool, by_rank] : unique) judge_pool(pool, by_rank);
    for (const auto& [pool, steps] : tied) add_tie(steps);
    for (const auto& [pool, by_rank] : of_state) judge_pool(pool, by_rank);
    for (const auto& [first_rank, steps] : of_links) add_wrong_collective(first_rank, steps);
    add_doubts_beside_bad_links();
    add_uncompared();
    return std::move(grades_);
  }

 private:
  /// Known values have shown that the group's collectives are wrong, and that row tells best where. A sharded rank
  /// then also computes with wrong weights.
  bool is_effect_of_links(const WrongStep& wrong) const {
    if (wrong.fault == StepFault::state || !groups_with_bad_links_.contains(first_of_group_.at(wrong.rank)))
      return false;
    return !is_of_gradients(wrong.fault) || test_.workload.shard == "full";
  }

  PartResult failure(Part part, std::string fault, std::string detail, std::string advice) const {
    return {.status = Status::fail,
            .value = 1,
            .source = Source::ours,
            .part = std::move(part),
            .fault = std::move(fault),
            .detail = std::move(detail),
            .advice = std::move(advice),
            .conditions = {.measurements = {training_on(test_.workload)}}};
  }

  /// What this test left unsettled may strike rarely. So it takes nearly as much of the same training to settle it.
  Conditions conditions_of_doubt() const {
    double seconds = 0;
    for (const StepWindow& window : test_.windows) {
      const bool was_planned = std::cmp_less(window.repeat, test_.repeats() - test_.further_repeats);
      if (was_planned) seconds += window.end_seconds - window.start_seconds;
    }
    return {.load_seconds = policy_.value(coverage_limits::share_of_training) * seconds,
            .measurements = {training_on(test_.workload)}};
  }

  void add_doubt(Part part, std::string detail, std::string_view advice) {
    grades_.add({.source = Source::ours,
                 .part = std::move(part),
                 .fault = "wrong.step",
                 .detail = std::move(detail),
                 .advice = std::string(advice),
                 .conditions = conditions_of_doubt()});
  }

  std::string how_to_repeat(const WrongStep& wrong) const {
    return fmt::format("To repeat step {}, run on {}: {}", wrong.step, results_.ranks[wrong.rank].host,
                       replay_command(results_, test_, wrong));
  }

  /// The GPUs of one host, or else a group in which no host is to blame.
  Part part_in_doubt(const std::vector<int>& ranks) const {
    const Part group = part_of_ranks(Part::Kind::group, results_, ranks);
    return group.hosts.size() == 1 ? part_of_ranks(Part::Kind::gpu, results_, ranks) : group;
  }

  /// An algorithm that is not deterministic, though its library says so, goes wrong on every GPU. Faulty GPUs do not.
  void judge_pool(int pool, const std::map<int, WrongSteps>& by_rank) {
    const double share = static_cast<double>(by_rank.size()) / pool_sizes_.at(pool);
    if (by_rank.size() == 1 || share + rounding_error < policy_.value(shared_fault)) {
      for (const auto& [rank, steps] : by_rank) {
        steps.front()->fault == StepFault::state ? add_changed_state(rank, steps)
                                                 : add_wrong_gradients(rank, steps, pool_sizes_.at(pool) == 1);
      }
      return;
    }
    const WrongSteps& first = by_rank.begin()->second;
    add_doubt(
        {},
        fmt::format("{} of {} like GPUs had {} in {}, so suspect the libraries and not the GPUs{}", by_rank.size(),
                    pool_sizes_.at(pool), first.front()->fault == StepFault::state ? "changed weights" : "wrong steps",
                    test_.name, outcome_of_trace(first)),
        libraries_advice);
  }

  void add_wrong_gradients(int rank, const WrongSteps& steps, bool has_no_peer) {
    const CheckedRank& record = *record_of_.at(rank);
    const char* what = steps.front()->fault == StepFault::minority ? "computed gradients unlike its peers'"
                                                                   : "gave two results for the same gradients";
    PartResult row =
        failure(part_of_gpu(results_, rank), "wrong.step",
                fmt::format("{}, {} in {} of {}{}", name_of_rank(results_, rank), what,
                            steps_in_words(steps, record.wrong_steps), test_.name, outcome_of_trace(steps)),
                "Its results cannot be trusted, so keep it out of service. " + how_to_repeat(*steps.front()));
    row.value = static_cast<double>(record.wrong_steps);
    const bool is_mostly_wrong = record.wrong_steps > 1 && 2 * record.wrong_steps > record.checked_steps;
    if (has_no_peer && is_mostly_wrong) {
      row.part = {};
      row.detail += "; with no like GPU beside it, the libraries may be at fault as well as the GPU";
      row.advice =
          "Rerun on two or more like GPUs. If they all do this, suspect cuDNN and cuBLAS; if only this one does, it is "
          "faulty.";
    } else {
      row.conditions.stays_with_board = true;
    }
    grades_.add(row);
  }

  void add_tie(const WrongSteps& steps) {
    const std::vector<int> ranks = transformed(steps, &WrongStep::rank);
    PartResult row = failure(
        part_in_doubt(ranks), "wrong.step",
        fmt::format("like GPUs computed different gradients in {} of {}, and each repeated its own, so no majority "
                    "tells which is right{}",
                    steps_in_words(steps), test_.name, outcome_of_trace(steps)),
        "Rerun with three or more like GPUs, to tell the bad from the good. " + how_to_repeat(*steps.front()));
    row.conditions = conditions_of_doubt();
    grades_.add(row);
  }

  void add_changed_state(int rank, const WrongSteps& steps) {
    PartResult row =
        failure(part_of_gpu(results_, rank), "wrong.state",
                fmt::format("{}, found that its weights or its optimiser's state had changed in memory, in {} of {}",
                            name_of_rank(results_, rank), steps_in_words(steps), test_.name),
                "Its results cannot be trusted, so keep it out of service. Look for ECC errors and Xids, and run "
                "'dcgmi diag -r 3' for the vendor.");
    row.conditions.stays_with_board = true;
    grades_.add(row);
  }

  /// Any rank may have spoilt a sum or a gathered weight. A rank that alone is unlike its replicas received it wrongly.
  void add_wrong_collective(int first_rank, const WrongSteps& steps) {
    std::set<int> odd_replicas;
    for (const WrongStep* wrong : steps) {
      if (wrong->fault == StepFault::replica) odd_replicas.insert(wrong->rank);
    }
    const auto is_of_odd_replica = [&](const WrongStep* wrong) { return odd_replicas.contains(wrong->rank); };
    const bool only_replicas = std::ranges::all_of(steps, is_of_odd_replica);
    const Part part = part_in_doubt(only_replicas ? to_vector(odd_replicas) : to_vector(group_with(test_, first_rank)));
    std::string what = "a collective gave wrong values under load";
    if (only_replicas) {
      what = odd_replicas.size() == 1 ? name_of_rank(results_, *odd_replicas.begin()) + ", was unlike its replicas"
                                      : fmt::format("{} replicas were unlike the others", odd_replicas.size());
      what += " in the sums received or the update made,";
    }
    PartResult row = failure(
        part, "wrong.collective", fmt::format("{} in {} of {}", what, steps_in_words(steps), test_.name),
        is_on_one_host(part.kind)
            ? "Keep this host out of service, and check its GPUs, NVLinks and adapters for errors."
            : "Any rank of the group may have made the wrong values. Check the links' error counters, and rerun "
              "with --checked on each half of these hosts.");
    row.conditions = conditions_of_wrong_collective(results_, test_, steps.front()->step, policy_);
    grades_.add(row);
  }

  /// A bad link must not hide a bad GPU. A sharded rank that alone was wrong in a step may have been so by itself.
  void add_doubts_beside_bad_links() {
    std::map<std::pair<int, std::int64_t>, WrongSteps> by_group_and_step;
    for (const WrongStep& wrong : test_.wrong_steps) {
      if (record_of_.contains(wrong.rank) && is_of_gradients(wrong.fault) && is_effect_of_links(wrong))
        by_group_and_step[{first_of_group_.at(wrong.rank), wrong.step}].push_back(&wrong);
    }
    std::map<int, WrongSteps> alone;  // by rank
    for (const auto& [group_and_step, steps] : by_group_and_step) {
      if (steps.size() == 1) alone[steps.front()->rank].push_back(steps.front());
    }
    for (const WrongCollective& wrong : test_.wrong_collectives) alone.erase(wrong.sender);
    for (const auto& [rank, steps] : alone) {
      add_doubt(
          part_of_gpu(results_, rank),
          fmt::format("{}, alone had wrong gradients in {} of {}, which its group's wrong collectives may not explain",
                      name_of_rank(results_, rank), steps_in_words(steps), test_.name),
          "Mend the collectives, and then run this test again.");
    }
  }

  void add_uncompared() {
    if (!test_.workload.checked || !ran_to_the_end(test_)) return;
    std::vector<int> ranks = test_.ranks;
    std::erase_if(ranks, [&](int rank) { return record_of_.contains(rank) && record_of_.at(rank)->checked_steps > 0; });
    for (const PartResult& row : grades_.rows)
      std::erase_if(ranks, [&](int rank) { return row.part.ranks.contains(rank); });
    if (ranks.empty()) return;
    add_doubt(part_of_ranks(Part::Kind::gpu, results_, ranks),
              fmt::format("no step of {} was compared on {}", test_.name, counted(ranks.size(), "GPU")), "");
  }

  const Results& results_;
  const TrainingTest& test_;
  const Policy& policy_;
  std::map<int, const CheckedRank*> record_of_;  ///< by rank
  std::map<int, int> first_of_group_;            ///< by rank
  std::map<int, int> pool_sizes_;
  std::set<int> groups_with_bad_links_;  ///< by their first ranks
  Grades grades_;
};

}  // namespace

std::string training_on(const Workload& workload) {
  std::string flags = recipe_flags(workload);
  if (workload.layers > 0) flags += fmt::format(" --layers {}", workload.layers);
  if (workload.shard == "full") flags += " --shard full";
  if (workload.gradient_buckets != "fp32") flags += " --gradient-buckets " + workload.gradient_buckets;
  return fmt::format("the {}training of {} with a batch of {} in {}{}{}", workload.checked ? "checked " : "",
                     workload.model, workload.batch_size_per_gpu, workload.precision, flags.empty() ? "" : ", with",
                     flags);
}

std::set<std::string> measurements_in(const Results& results, const TrainingTest& test) {
  std::set<std::string> measurements{training_on(test.workload)};
  for (std::size_t place = 0; test.expert_ranks > 1 && place < test.ranks.size(); ++place) {
    const int first_of_group = test.ranks[place - place % test.expert_ranks];
    if (results.ranks[test.ranks[place]].host == results.ranks[first_of_group].host) continue;
    measurements.insert(fmt::format("{} {}", experts_among_hosts, training_on(test.workload)));
    break;
  }
  return measurements;
}

bool needs_experts_among_hosts(const Conditions& conditions) {
  return std::ranges::any_of(conditions.measurements,
                             [](const std::string& each) { return each.starts_with(experts_among_hosts); });
}

Conditions conditions_of_wrong_value(const Results& results, const TrainingTest& test, std::int64_t step,
                                     const Policy& policy) {
  double seconds = 0;
  for (const StepWindow& window : test.windows) {
    const double share = std::clamp(static_cast<double>(step) / static_cast<double>(window.steps), 0.0, 1.0);
    seconds += share * (window.end_seconds - window.start_seconds);
    step -= window.steps;
  }
  return {.load_seconds = policy.value(coverage_limits::share_to_show) * seconds,
          .measurements = measurements_in(results, test)};
}

Conditions conditions_of_wrong_collective(const Results& results, const TrainingTest& test, std::int64_t step,
                                          const Policy& policy) {
  Conditions conditions = conditions_of_wrong_value(results, test, step, policy);
  const Part group = part_of_ranks(Part::Kind::group, results, to_vector(group_with(test, test.ranks.front())));
  conditions.across_hosts = group.hosts.size() > 1;
  return conditions;
}

std::span<const int> group_with(const TrainingTest& test, int rank) {
  const auto place = std::ranges::find(test.ranks, rank) - test.ranks.begin();
  return std::span(test.ranks).subspan(place - place % test.world_size(), test.world_size());
}

Grades wrong_steps_in(const Results& results, const TrainingTest& test, const Policy& policy) {
  return WrongStepSearch(results, test, policy).grades();
}

}  // namespace gpuaccept::acceptance
